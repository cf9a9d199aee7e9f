# yaml-language-server: $schema=../schemas/stack.json
# An EKS cluster with Karpenter: GPU nodes come for a run, and go five minutes after it. To use it:
#   cp stacks/Pulumi.example-karpenter.yaml stacks/Pulumi.mine.yaml && pulumi stack init mine
#   pulumi config set --secret secrets.WANDB_API_KEY
config:
  trainstack:target: kubernetes
  trainstack:profiles: [cpu, gpus, gpul] # these get node pools
  trainstack:kubernetes:
    context: research
    clusterName: research # finds the subnets, security groups and node role
    storageClass: efs
    install: [trainer, nvidia] # leave out what the cluster has
  trainstack:volumes:
    checkpoints: 500Gi
    s3:
      bucket: my-datasets # mounted at /s3
      region: us-east-1

  trainstack:run:
    repo: examples/ddp
    framework: torch
    profile: gpul
    nodes: 2
    spot: true
    timeout: 2h
    budget: 50
