# yaml-language-server: $schema=../schemas/stack.json
# A cluster whose nodes, Kubeflow Trainer, dataset claim and W&B Secret exist already. To use it:
#   cp stacks/Pulumi.example-kubernetes.yaml stacks/Pulumi.mine.yaml && pulumi stack init mine
config:
  trainstack:target: kubernetes
  trainstack:kubernetes:
    context: research
    namespace: robot-learning
    storageClass: efs # for the claims that the stack makes; it must offer ReadWriteMany
    claims:
      data: datasets
    secrets: [wandb-secret] # each key becomes a variable in the job

  trainstack:run:
    repo: examples/digits
    profile: gpus # runs on nodes labelled node-tier=gpus
    timeout: 1h
