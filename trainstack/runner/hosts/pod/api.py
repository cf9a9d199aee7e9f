"""The Kubernetes API from inside a pod, and a sweep's trials there."""

from __future__ import annotations

import json
import os
import re
import time
from pathlib import Path
from typing import Callable

from ...files import Json

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
SWEEP_LABEL = "trainstack/sweep"
RUNTIME_PATIENCE = 120


def record_name(run: str) -> str:
    return f"{run}-record"


class RefusalError(OSError):
    """The API server is there, and says no."""


def call(method: str, path: str, body: Json | None = None, timeout: float = 2) -> Json | None:
    """One request's answer. None if the object is absent, or for POST if it exists already."""
    import http.client  # the launcher imports this module for its names alone
    import ssl

    connection = http.client.HTTPSConnection(
        os.environ["KUBERNETES_SERVICE_HOST"],
        int(os.environ["KUBERNETES_SERVICE_PORT"]),
        timeout=timeout,
        context=ssl.create_default_context(cafile=str(ACCOUNT / "ca.crt")),
    )
    headers = {
        "Authorization": "Bearer " + (ACCOUNT / "token").read_text(),
        "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
    }
    try:
        connection.request(method, path, json.dumps(body) if body else None, headers)
        response = connection.getresponse()
        if response.status == (409 if method == "POST" else 404):
            return None
        if response.status >= 300:
            failure = RefusalError if response.status < 500 and response.status != 429 else OSError
            raise failure(f"{response.status} {response.read(500).decode(errors='replace')}")
        answer: Json = json.load(response)
    except (http.client.HTTPException, ValueError) as error:
        raise OSError(error) from error
    finally:
        connection.close()
    return answer


def create_patiently(create: Callable[[], object]) -> None:
    """Creates one of a run's objects, for the launcher or a feeder.

    Trainer refuses a TrainJob until it has learnt of its runtime: a moment after that was made, and after
    the API server's restart a minute.
    """
    give_up = time.monotonic() + RUNTIME_PATIENCE
    while True:
        try:
            create()
            return
        except Exception as error:  # each caller's client has its own kind
            if time.monotonic() > give_up or not re.search(r"(?is)webhook.*runtime.*not found", str(error)):
                raise
        time.sleep(0.3)
