name: trainstack
description: Provisions a GPU training platform and runs training jobs on it
runtime:
  name: python
  options:
    virtualenv: .venv
stackConfigDir: stacks
# State stays in stacks/.pulumi. A team points this at a shared bucket instead.
backend:
  # Pulumi does not write its metadata files atomically, and a torn one makes the state unreadable.
  url: file://./stacks?metadata=skip
