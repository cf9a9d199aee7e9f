"""The Kubernetes API as plain dictionaries, keeping "absent" apart from "cannot tell"."""

import copy
import json
import logging
import os
from typing import Any

import urllib3
import yaml
from kubernetes.client import ApiClient, Configuration
from kubernetes.config import (
    ConfigException,
    list_kube_config_contexts,
    load_kube_config,
    load_kube_config_from_dict,
)
from kubernetes.dynamic import DynamicClient
from kubernetes.dynamic.exceptions import DynamicApiError

from ...errors import ForbiddenError, InvalidError, UnreachableError, suggest
from ...runner.files import Json
from .kinds import Kind

TIMEOUT = (5, 30)
PAGE = 500


def _kubeconfig() -> str:
    return os.environ.get("KUBECONFIG") or "~/.kube/config"


def choose_context(wanted: str | None) -> str:
    try:
        contexts, current = list_kube_config_contexts(_kubeconfig())
    except (ConfigException, yaml.YAMLError, OSError) as error:
        if wanted and "current-context" in str(error):
            return wanted
        fix = "point KUBECONFIG at the cluster's file, and set kubernetes.context."
        raise InvalidError(f"{_kubeconfig()} gives no context: {str(error).splitlines()[0]}", fix) from None
    names = [context["name"] for context in contexts]
    if wanted and wanted not in names:
        raise InvalidError(
            f"no such context in {_kubeconfig()}", f"check KUBECONFIG, or {suggest(wanted, names)}"
        )
    return wanted or str(current["name"])


class Api:
    def __init__(self, context: str, namespace: str, kubeconfig: Json | None = None) -> None:
        self.context = context
        self.namespace = namespace
        logging.getLogger("urllib3").setLevel(logging.ERROR)
        self.settings = Configuration()
        try:
            if kubeconfig:
                load_kube_config_from_dict(kubeconfig, context, self.settings, persist_config=False)
            else:
                load_kube_config(_kubeconfig(), context, self.settings, persist_config=False)
        except (ConfigException, yaml.YAMLError, OSError) as error:
            said = str(error).splitlines()[0]
            raise UnreachableError(
                f"Cannot use context {context} of {_kubeconfig()}: {said} Check KUBECONFIG."
            ) from None
        self.settings.retries = urllib3.Retry(total=2, backoff_factor=0.3, status_forcelist=[429])
        self.settings.connection_pool_maxsize = 16
        self._client = DynamicClient(ApiClient(self.settings), discoverer=lambda *_: None)

    def _call(
        self, method: str, path: str, body: Json | None = None, expect: int = 404, **options: Any
    ) -> Json | None:
        """None stands for the one error status that the caller expects."""
        logging.getLogger("trainstack").debug(
            "%s %s %s", method.upper(), path, options.get("label_selector") or ""
        )
        try:
            response = self._client.request(
                method, path, body, serialize=False, _request_timeout=TIMEOUT, **options
            )
            answer: Json = json.loads(response.data)
        except DynamicApiError as error:
            said = _status_message(error.body)
            # A proxy's 404 for a cluster that is down must not read as "no such run".
            if error.status == expect and (said is not None or _is_unserved(error)):
                return None
            failure = ForbiddenError if error.status == 403 else UnreachableError
            raise failure(f"Context {self.context} answered {error.status}: {said or error.reason}") from None
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise UnreachableError(
                f"Cannot reach context {self.context} at {self.settings.host}: "
                f"{getattr(error, 'reason', error)}\n"
                "Its runs may still be going. Check the network and your login, then try again."
            ) from None
        return answer

    def _path(self, kind: Kind, name: str = "") -> str:
        return f"{kind.path(self.namespace)}/{name}".rstrip("/")

    def serves(self, kind: Kind) -> bool:
        group = self._call("get", kind.api_path) or {}
        return any(resource["name"] == kind.plural for resource in group.get("resources", []))

    def get(self, kind: Kind, name: str) -> Json | None:
        return self._call("get", self._path(kind, name))

    def find(self, kind: Kind, selector: str | None = None, fields: str | None = None) -> list[Json]:
        found: list[Json] = []
        token = None
        while page := self._call(
            "get",
            self._path(kind),
            label_selector=selector,
            field_selector=fields,
            limit=PAGE,
            _continue=token,
        ):
            found += page["items"]
            if not (token := page["metadata"].get("continue")):
                break
        return found

    def create(self, kind: Kind, body: Json, dry_run: bool = False) -> bool:
        """False if it exists already."""
        options = {"dry_run": "All"} if dry_run else {}
        return self._call("post", self._path(kind), body, 409, **options) is not None

    def patch(self, kind: Kind, name: str, changes: Json) -> None:
        self._call("patch", self._path(kind, name), changes, content_type="application/merge-patch+json")

    def delete(self, kind: Kind, name: str) -> None:
        # In the foreground, a TrainJob outlives its JobSet, and Trainer starts the script again.
        self._call("delete", self._path(kind, name), propagation_policy="Background")

    def may(self, verb: str, kind: Kind) -> bool:
        resource, _, subresource = kind.plural.partition("/")
        asked = {"verb": verb, "group": kind.group, "resource": resource, "subresource": subresource}
        asked["namespace"] = self.namespace if kind.namespaced else ""
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return bool(
            (self._call("post", path, {"spec": {"resourceAttributes": asked}}) or {})["status"]["allowed"]
        )

    def has_field(self, kind: Kind, name: str) -> bool:
        """Whether a kind's group knows a field. That tells releases apart which share an API version."""
        return f'"{name}"' in json.dumps(self._call("get", f"/openapi/v3{kind.api_path}") or {})

    def within(self, namespace: str) -> "Api":
        """The same connection for another namespace, or with "" for all."""
        other = copy.copy(self)
        other.namespace = namespace
        return other


def _status_message(body: Any) -> str | None:
    try:
        status = json.loads(body)
        return str(status["message"]) if status["kind"] == "Status" else None
    except (ValueError, TypeError, KeyError):
        return None


def _is_unserved(error: DynamicApiError) -> bool:
    """The API server's own plain-text answer for a group that is not installed."""
    return "audit-id" in {name.lower() for name in error.headers or ()}
