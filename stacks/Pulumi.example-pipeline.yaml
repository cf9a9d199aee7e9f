# yaml-language-server: $schema=../schemas/stack.json
# Prepares data, searches for the best settings, and tests the best model. To use it:
#   cp stacks/Pulumi.example-pipeline.yaml stacks/Pulumi.mine.yaml && pulumi stack init mine && pulumi up
#   trainstack wait; trainstack logs; trainstack report --html report.html
# For another target, add the keys of its own example.
config:
  trainstack:defaults.repo: examples/pipeline

  trainstack:runs.prepare:
    script: prepare.py
    outputs: data

  trainstack:run:
    after: prepare
    script: train.py
    args: "{{runs.prepare.checkpoints}}/data"
    params: { pause: "0.2" }
    outputs: out
    metrics: { pattern: 'epoch (?P<epoch>\d+): validation loss (?P<val_loss>\S+)' }

  trainstack:sweep:
    search: tpe
    trials: 16
    goal: val_loss:min
    prune: asha
    params:
      lr: loguniform(0.001, 1)
      scale: loguniform(0.3, 30)

  trainstack:runs.evaluate:
    after: [prepare, sweep]
    script: evaluate.py
    args: "{{runs.prepare.checkpoints}}/data {{runs.sweep.checkpoints}}/out/model.json"
    metrics: { pattern: 'accuracy (?P<accuracy>\S+)' }
