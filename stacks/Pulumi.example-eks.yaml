# yaml-language-server: $schema=../schemas/stack.json
# From an empty AWS account: a network, an EKS cluster with Karpenter, storage, and a first GPU run.
#   cp stacks/Pulumi.example-eks.yaml stacks/Pulumi.mine.yaml && pulumi stack init mine && pulumi up
config:
  trainstack:target: kubernetes
  trainstack:kubernetes.cluster: eks
  trainstack:aws.region: us-east-1
  trainstack:profiles: [cpu, gpus, gpul]

  trainstack:run:
    repo: examples/ddp
    framework: torch
    profile: gpus
    budget: 2
