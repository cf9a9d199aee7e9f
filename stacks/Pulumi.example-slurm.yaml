# yaml-language-server: $schema=../schemas/stack.json
# A Ray cluster on two Slurm nodes, launched from a laptop. To use it:
#   cp stacks/Pulumi.example-slurm.yaml stacks/Pulumi.mine.yaml && pulumi stack init mine && pulumi up
config:
  trainstack:target: slurm
  trainstack:slurm:
    host: cluster # as in your ssh config; leave it out on the login node
    root: ~/trainstack # all nodes must share it
    partition: gpu
    options:
      mail-type: END,FAIL

  trainstack:run:
    repo: examples/ray
    framework: ray
    setup: module load python && . ~/envs/ray/bin/activate
    nodes: 2
    gpus: 1
    cpu: 4
    memory: 16Gi
    timeout: 1h
