"""The Pulumi program. It imports little, so that the engine can start the dynamic provider at once."""

import asyncio
from importlib import import_module
from typing import Any

import pulumi

from trainstack import start_up


def main() -> None:
    """What a stack launched is known only from its own outputs, so everything waits for those."""
    start_up.spare_the_collector()
    stack = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
    # The provider's process takes as long to start as the rest of this program takes to load.
    provider = pulumi.ProviderResource("pulumi-python", "trainstack")
    loading = asyncio.to_thread(import_module, ".update", __package__)
    # Not beside it: a file backend can fail to read its state while it writes the provider there.
    earlier = pulumi.StackReference("self", stack, pulumi.ResourceOptions(depends_on=[provider])).outputs

    def update(ready: list[Any]) -> pulumi.Output[Any]:
        from .update import declare

        return declare((ready[0] or {}).get("receipt"), provider)

    outputs = pulumi.Output.all(earlier, loading).apply(update)
    for name in ("runs", "run", "sweep", "receipt"):
        pulumi.export(name, outputs[name])
