"""Reaches files on the checkpoint claim: through the run's own pod, or a short-lived CPU pod."""

import contextlib
import hashlib
import inspect
import os
import sys
import time
from functools import partial
from pathlib import Path

from ...errors import TrainstackError
from ...runner import logs
from ...runner.folder import RunFolder
from ...runner.pod import ARCHIVES, RUNS
from ...spec import RunSpec
from . import kinds
from .api import Api, ExecError
from .manifests import pod_of
from .pools import cpu_toleration
from .status import container_state, is_active, waiting_reason

HELPER_LIFE = 3600  # it ends by itself, should its client die
HELPER_WAIT = 480  # long enough for a new node
HOPELESS = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")

RECEIVE = """
import hashlib, os, sys
path, left, expected = sys.argv[1], int(sys.argv[2]), sys.argv[3]
os.makedirs(os.path.dirname(path), exist_ok=True)
part, digest = path + "." + os.urandom(4).hex(), hashlib.sha256()
with open(part, "wb") as file:
    while left:
        chunk = sys.stdin.buffer.read(min(left, 1 << 20))
        if not chunk:
            break
        left -= file.write(chunk)
        digest.update(chunk)
    file.flush()
    os.fsync(file.fileno())
if digest.hexdigest() != expected:
    os.remove(part)
    sys.exit("the archive arrived damaged")
os.replace(part, path)
"""


class ClaimAccess(contextlib.AbstractContextManager["ClaimAccess"]):
    def __init__(self, api: Api, spec: RunSpec) -> None:
        self._api = api
        self._spec = spec
        self._helper: str | None = None
        self._pod: str | None = None

    def __exit__(self, *_: object) -> None:
        self._drop_helper()

    def _drop_helper(self) -> None:
        if self._helper:
            self._api.delete(kinds.POD, self._helper)
            self._helper = None

    def upload(self, archive: Path) -> None:
        pod, path = self._start_helper(), str(ARCHIVES / archive.name)
        if (
            self._api.execute(
                pod, ["python3", "-c", "import os, sys; print(os.path.exists(sys.argv[1]))", path]
            )
            == b"True\n"
        ):
            return
        with archive.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            file.seek(0)
            command = ["python3", "-c", RECEIVE, path, str(archive.stat().st_size), digest]
            self._api.execute(pod, command, iter(partial(file.read, 1 << 18), b""))

    def read_log(self, rank: int, offset: int, tail: int | None) -> tuple[int, bytes]:
        numbers = (rank, offset) if tail is None else (rank, offset, tail)
        folder = RunFolder(RUNS / self._spec.name).logs
        following, _, data = self._python(inspect.getsource(logs), folder, *numbers).partition(b"\n")
        return int(following), data

    def _python(self, source: str, *args: object) -> bytes:
        command = ["python3", "-I", "-c", source, *map(str, args)]
        for _ in range(3):  # the run's pod can end at any moment
            self._pod = self._pod or self._running_pod() or self._start_helper()
            try:
                return self._api.execute(self._pod, command)
            except ExecError:
                self._pod = None
                self._drop_helper()
                time.sleep(1)
        self._pod = self._start_helper()
        return self._api.execute(self._pod, command)

    def _running_pod(self) -> str | None:
        for pod in self._api.find(kinds.POD, f"{kinds.RUN_LABEL}={self._spec.name}"):
            if container_state(pod, "running"):
                return str(pod["metadata"]["name"])
        return None

    def _start_helper(self) -> str:
        settings = pod_of(self._spec)
        self._helper = name = f"trainstack-helper-{os.urandom(4).hex()}"
        wait = (
            f"import signal, sys, time; signal.signal(15, lambda *_: sys.exit()); time.sleep({HELPER_LIFE})"
        )
        container = {
            "name": "node",
            "image": settings.helper_image,
            "command": ["python3", "-c", wait],
            "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"memory": "512Mi"}},
            "volumeMounts": [{"name": "checkpoints", "mountPath": "/checkpoints"}],
        }
        claim = {"claimName": settings.claims["checkpoints"]}
        spec = {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": HELPER_LIFE,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "imagePullSecrets": [{"name": secret} for secret in settings.image_pull_secrets],
            "tolerations": [cpu_toleration(self._spec.scope)],
            "containers": [container],
            "volumes": [{"name": "checkpoints", "persistentVolumeClaim": claim}],
        }
        self._api.create(kinds.POD, kinds.POD.new({"name": name, "labels": kinds.MANAGED}, spec=spec))
        started, told = time.monotonic(), False
        while True:
            pod = self._api.get(kinds.POD, name) or {}
            if container_state(pod, "running"):
                return name
            reason, waited = waiting_reason(pod), time.monotonic() - started
            if not pod or not is_active(pod) or reason.startswith(HOPELESS) or waited > HELPER_WAIT:
                raise TrainstackError(
                    f"The helper pod for claim {claim['claimName']} did not start: {reason or 'it ended'}. "
                    "It needs a CPU node, a bound claim and kubernetes.helperImage."
                )
            if waited > 15 and not told:
                told = True
                print(f"Waiting for a helper pod to reach the claim. {reason}", file=sys.stderr)
            time.sleep(0.3)
