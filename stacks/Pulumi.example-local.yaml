# yaml-language-server: $schema=../schemas/stack.json
# Two runs on this machine. To use it:
#   cp stacks/Pulumi.example-local.yaml stacks/Pulumi.mine.yaml && pulumi stack init mine && pulumi up
config:
  trainstack:target: local

  # Every run takes these, unless it sets its own.
  trainstack:defaults:
    repo: examples/digits # a folder, org/repo, or any git URL
    timeout: 10m

  # Quote values that look like numbers, or `pulumi config set` rewrites them.
  trainstack:runs:
    slow:
      env:
        LEARNING_RATE: "0.001"
    fast:
      env:
        LEARNING_RATE: "0.01"
