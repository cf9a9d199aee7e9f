"""Launches, follows and stops training runs. See docs/python.md."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import Client, Run, RunStatus, TrainstackError

__all__ = ["Client", "Run", "RunStatus", "TrainstackError"]


def __getattr__(name: str) -> Any:
    """On first use, so that importing any other module of the package does not load the API too."""
    if name not in __all__:
        raise AttributeError(f"module 'trainstack' has no attribute {name!r}")
    from . import api

    return getattr(api, name)
