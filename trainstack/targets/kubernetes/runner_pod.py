"""A small pod in which the runner serves other runs, as a dispatcher or a check of their starts. Pure."""

from ...model.spec import PodSpec
from ...runner.files import Json
from ...runner.hosts.base import MOUNTS
from ...runner.hosts.pod.host import BOOTSTRAP, WORK
from .manifests import RUNNER, claim_volumes, secret_volumes
from .pools import cpu_toleration
from .rules import with_rules


def runner_pod(
    pod: PodSpec,
    name: str,
    words: list[str],
    account: str,
    runner: str,
    labels: Json,
    with_files: bool = False,
) -> Json:
    """Its `metadata` and `spec`. `pod` is that of a run, and `runner` the ConfigMap that holds the runner.

    `with_files` gives it the run's claims and secrets.
    """
    volumes: list[Json] = [{"name": "runner", "configMap": {"name": runner}}]
    mounts = [{"name": "runner", "mountPath": str(BOOTSTRAP)}]
    if with_files:
        claims = {mount: claim for mount, claim in pod.claims.items() if mount in MOUNTS}
        work = [{"name": "work", "emptyDir": {}}], [{"name": "work", "mountPath": str(WORK)}]
        for more, their_mounts in (claim_volumes(claims), secret_volumes(pod), work):
            volumes += more
            mounts += their_mounts
    container = {
        "name": name,
        "image": pod.helper_image,
        "command": [*RUNNER, *words],
        "resources": {"requests": {"cpu": "20m", "memory": "64Mi"}, "limits": {"memory": "512Mi"}},
        "volumeMounts": mounts,
    }
    spec = {
        "restartPolicy": "OnFailure",
        "terminationGracePeriodSeconds": 0,
        "serviceAccountName": account,
        "imagePullSecrets": [{"name": secret} for secret in pod.image_pull_secrets],
        "tolerations": [cpu_toleration(pod.platform)],
        "containers": [container],
        "volumes": volumes,
    }
    return with_rules({"metadata": {"labels": labels}, "spec": spec}, pod.helper_rules)
