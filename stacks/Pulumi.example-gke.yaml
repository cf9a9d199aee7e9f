# yaml-language-server: $schema=../schemas/stack.json
# A GKE cluster with GPU pools and a download cache, and a first GPU run. It needs the extra `gcp`.
#   cp stacks/Pulumi.example-gke.yaml stacks/Pulumi.mine.yaml && pulumi stack init mine && pulumi up
config:
  trainstack:target: kubernetes
  trainstack:kubernetes.cluster: gke
  trainstack:gcp.project: my-project
  trainstack:profiles: [cpu, gpus]
  trainstack:cache.origins: [https://storage.googleapis.com]

  trainstack:run:
    repo: examples/ddp
    framework: torch
    profile: gpus
    budget: 2
