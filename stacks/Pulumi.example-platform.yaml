# yaml-language-server: $schema=../schemas/stack.json
# What a team shares: namespaces, storage, node pools and quotas. It is protected, and has no runs.
# Whoever runs the cluster applies it:
#   cp stacks/Pulumi.example-platform.yaml stacks/Pulumi.lab.yaml && pulumi stack init lab && pulumi up
config:
  trainstack:target: kubernetes
  trainstack:role: platform
  trainstack:profiles: [cpu, gpus, gpul, a100]
  trainstack:budget: 500 # each member's live runs may cost this much, at worst
  trainstack:kubernetes:
    context: research
    clusterName: research
    storageClass: efs
    install: [trainer, nvidia, kueue] # leave out what the cluster has

  trainstack:quota:
    teams: # a namespace each
      robotics:
        gpus: 16
        profiles:
          a100: 8 # counted apart from the 16
        launchers: [group:robotics]
      vision:
        gpus: 4
        launchers: [user:ada, user:grace]
    priorities:
      deadline: 100
