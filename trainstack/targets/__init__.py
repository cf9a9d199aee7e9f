"""The places where runs run, one folder for each. Each is imported only when it is used."""

from importlib import import_module

from ..model.location import Location
from .base import Target

__all__ = ["Target", "open_target"]


def open_target(location: Location) -> Target:
    target: Target = import_module(f".{location.target}", __name__).open_at(location)
    return target
