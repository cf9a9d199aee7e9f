# yaml-language-server: $schema=../schemas/stack.json
# From an empty AWS account: Batch queues that idle at zero machines, storage, and a first GPU run.
#   cp stacks/Pulumi.example-batch.yaml stacks/Pulumi.mine.yaml && pulumi stack init mine && pulumi up
config:
  trainstack:target: batch
  trainstack:aws.region: us-east-1
  trainstack:profiles: [gpus, trn1] # cpu always gets a queue too

  trainstack:run:
    repo: examples/ddp
    framework: torch
    profile: gpus
    spot: true
    budget: 2
