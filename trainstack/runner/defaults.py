"""Fills in what the specs of earlier releases lack. A sweep's queued trials can meet a newer runner."""

from .files import Json

DEFAULTS: Json = {
    "args": [],
    "params": {},
    "param_style": "flags",
    "inputs": {},
    "packages": None,
    "version": {},
    "outputs": [],
    "resume_when": None,
    "resume_args": [],
    "patterns": [],
    "strict": False,
}


def complete(spec: Json) -> Json:
    return {**DEFAULTS, **spec}
