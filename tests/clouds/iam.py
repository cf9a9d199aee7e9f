"""Asks an IAM simulator whether the policies that a stack declares allow a call."""

import json
import subprocess
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from testbed import validators


@dataclass(frozen=True)
class Call:
    """One action on one resource. AWS allows a request if it allows each of these that it involves."""

    action: str
    resource: str = "*"
    context: dict = field(default_factory=dict)


def calls(actions, *resources, context=None):
    """Each action on each resource. `actions` is like "s3:GetObject PutObject"."""
    service, names = actions.split(":")
    return [
        Call(f"{service}:{name}", resource, context or {})
        for name in names.split()
        for resource in resources or ["*"]
    ]


def request_tags(tags):
    return {f"aws:RequestTag/{key}": value for key, value in tags.items()} | {"aws:TagKeys": list(tags)}


def resource_tags(tags):
    return {f"aws:ResourceTag/{key}": value for key, value in tags.items()}


@cache
def _aws_managed_policies():
    from moto.iam.aws_managed_policies import aws_managed_policies_data

    return {
        f"arn:aws:iam::aws:policy{one['Path']}{name}": one["Document"]
        for name, one in json.loads(aws_managed_policies_data).items()
    }


class Principal:
    """An IAM role, an IAM user or an AWS service, with what the stack in `graph` grants it."""

    def __init__(self, graph, arn):
        self.graph, self.arn, self.place = graph, arn, graph.site.location.aws
        name = arn.rpartition("/")[2]

        def attached(*kinds):
            found = (node.inputs for kind in kinds for node in graph.all(kind))
            return [inputs for inputs in found if name in (inputs.get("role"), inputs.get("user"))]

        self.own = [json.loads(one["policy"]) for one in attached("RolePolicy")]
        self.managed = []
        for policy in (one["policyArn"] for one in attached("RolePolicyAttachment", "UserPolicyAttachment")):
            if policy in _aws_managed_policies():
                self.managed.append(_aws_managed_policies()[policy])
            else:
                self.own.append(json.loads(graph.with_arn("Policy", policy).inputs["policy"]))

    @classmethod
    def of_pods(cls, graph, namespace, service_account):
        (role,) = (
            graph.with_arn("Role", one.inputs["roleArn"])
            for one in graph.all("PodIdentityAssociation")
            if (one.inputs["namespace"], one.inputs["serviceAccount"]) == (namespace, service_account)
        )
        return cls(graph, graph.site.location.aws.arn("iam", f"role/{role.inputs['name']}"))

    @classmethod
    def of_machines(cls, graph):
        role = graph.one("InstanceProfile").inputs["role"]
        return cls(graph, graph.site.location.aws.arn("iam", f"role/{role}"))

    def _resource_policy(self, call):
        """The policy of the bucket or the queue, or the trust policy of a role that is being assumed."""
        service, name = call.action.partition(":")[0], call.resource.split(":", 5)[-1]
        texts = []
        if service == "s3" and name.partition("/")[0] == self.place.bucket:
            texts = [self.graph.one("BucketPolicy").inputs["policy"]]
        elif service == "sqs" and name in [queue.inputs["name"] for queue in self.graph.all("Queue")]:
            texts = [self.graph.one("QueuePolicy").inputs["policy"]]
        elif service == "sts":
            roles = (role.inputs for role in self.graph.all("Role") if role.kind.startswith("aws:"))
            texts = [role["assumeRolePolicy"] for role in roles if name == f"role/{role['name']}"]
        return json.loads(texts[0]) if texts else None

    def _simulation(self, call):
        _, _, _, region, account, _ = call.resource.split(":", 5) if call.resource != "*" else [""] * 6
        context = {"aws:RequestedRegion": region or self.place.region, "aws:SecureTransport": "true"}
        return {
            "request": {
                "principal": self.arn,
                "action": call.action,
                "resource": {"resource": call.resource, "accountId": account or self.place.account},
                "contextVariables": context | call.context,
            },
            "identityPolicies": [
                {"name": str(index), "policy": one} for index, one in enumerate(self.own + self.managed)
            ],
            "resourcePolicy": self._resource_policy(call),
            "serviceControlPolicies": [],
            "resourceControlPolicies": [],
        }

    def check(self, needed=(), forbidden=()):
        """Fails if a needed call is denied, a forbidden one is allowed, or a right is not needed."""
        asked = [(call, True) for call in needed] + [(call, False) for call in forbidden]
        verdicts = _simulate([self._simulation(call) for call, _ in asked])
        wrong = []
        for (call, wanted), verdict in zip(asked, verdicts, strict=True):
            assert isinstance(verdict, str), f"the simulator cannot decide {call}: {verdict}"
            if (verdict == "Allowed") != wanted:
                wrong.append(f"{'denied' if wanted else 'allowed'}: {call.action} on {call.resource}")
        statements = [statement for policy in self.own for statement in policy["Statement"]]
        used = {call.action.lower() for call in needed}
        wrong += [f"unused: {act}" for one in statements for act in one["Action"] if act.lower() not in used]
        assert not wrong, "\n".join([self.arn, *dict.fromkeys(wrong)])


def _simulate(simulations):
    done = subprocess.run(
        [validators.node(), Path(__file__).with_name("simulate.js")],
        input=json.dumps(simulations),
        env={"NODE_PATH": str(validators.iam_simulator())},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
