"""A small pod in which the runner serves other runs, as a feeder or a check of their starts. Pure."""

from ...model.spec import PodSpec
from ...runner.files import Json
from ...runner.hosts.pod.host import BOOTSTRAP
from .manifests import RUNNER
from .pools import cpu_toleration
from .rules import with_rules


def runner_pod(pod: PodSpec, name: str, words: list[str], account: str, runner: str, labels: Json) -> Json:
    """Its `metadata` and `spec`. `pod` is that of a run, and `runner` the ConfigMap that holds the runner."""
    container = {
        "name": name,
        "image": pod.helper_image,
        "command": [*RUNNER, *words],
        "resources": {"requests": {"cpu": "20m", "memory": "64Mi"}, "limits": {"memory": "512Mi"}},
        "volumeMounts": [{"name": "runner", "mountPath": str(BOOTSTRAP)}],
    }
    spec = {
        "restartPolicy": "OnFailure",
        "terminationGracePeriodSeconds": 0,
        "serviceAccountName": account,
        "imagePullSecrets": [{"name": secret} for secret in pod.image_pull_secrets],
        "tolerations": [cpu_toleration(pod.platform)],
        "containers": [container],
        "volumes": [{"name": "runner", "configMap": {"name": runner}}],
    }
    return with_rules({"metadata": {"labels": labels}, "spec": spec}, pod.helper_rules)
