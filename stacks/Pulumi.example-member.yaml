# yaml-language-server: $schema=../schemas/stack.json
# One person's runs on a team's platform. It needs only a kube context and the team's namespace.
#   cp stacks/Pulumi.example-member.yaml stacks/Pulumi.mine.yaml && pulumi stack init mine
#   trainstack launch gpus org/repo train.sh
config:
  trainstack:target: kubernetes
  trainstack:role: run
  trainstack:kubernetes:
    context: research
    namespace: robotics
  trainstack:defaults:
    timeout: 12h
