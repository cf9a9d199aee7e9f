# yaml-language-server: $schema=../schemas/stack.json
# Which hardware and batch size serve a model most cheaply? To use it:
#   cp stacks/Pulumi.example-sweep.yaml stacks/Pulumi.mine.yaml && pulumi stack init mine && pulumi up
#   trainstack wait; trainstack report --html report.html
config:
  trainstack:target: batch
  trainstack:aws.region: us-east-1
  trainstack:profiles: [gpus, gpum, inf2]

  trainstack:run:
    repo: examples/benchmark
    timeout: 20m

  trainstack:sweep:
    profile: [cpu, gpus, gpum, inf2]
    env:
      BATCH_SIZE: ["1", "8", "64"]
    exclude:
      - { profile: cpu, env.BATCH_SIZE: "64" }
    budget: 5
    byProfile:
      cpu:
        image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
      inf2:
        env: { PROCESSOR: neuron }
