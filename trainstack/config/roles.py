"""Which keys each role of stack may set."""

from collections.abc import Iterable

from ..errors import Findings
from .keys import Key
from .models import StackConfig

A_RUN_STACKS_OWN = ("context", "namespace", "cluster", "secrets", "imagePullSecrets", "serviceAccount")


def _refusal(role: str, key: Key) -> tuple[str, str] | None:
    if role == "platform" and key[0] in ("run", "runs", "defaults") and key[-1] != "replace":
        return "a platform stack launches no runs", "launch from a stack whose role is run."
    if role == "run" and (
        key[0] in ("profiles", "volumes", "quota")
        or (key[0] == "kubernetes" and key[1] not in A_RUN_STACKS_OWN)
    ):
        return "the platform decides this", "remove it here, and set it in the platform stack."
    if role == "solo" and (key[0] == "quota" or key == ("kubernetes", "launchers")):
        return "it is for a shared platform", "remove it, or set role to platform."
    return None


def check_role(config: StackConfig, keys: Iterable[Key], findings: Findings) -> None:
    if config.role != "solo" and config.target == "local":
        findings.add("role", config.role, "only a cluster can be shared", "set target to kubernetes.")
    for key in keys:
        if refusal := _refusal(config.role, key):
            findings.add(".".join(key), None, *refusal)
