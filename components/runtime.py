"""A run's own TrainingRuntime: it fails fast on a script's error, and restarts on an interruption."""

from dataclasses import dataclass

import pulumi

from trainstack.runner.files import Json

from .custom import declare, frozen


@dataclass(frozen=True)
class RuntimeArgs:
    manifest: Json  # from trainstack.targets.kubernetes.manifests.runtime
    deleted_with: pulumi.Resource | None = None


class Runtime(pulumi.ComponentResource):
    def __init__(self, name: str, args: RuntimeArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("trainstack:index:Runtime", name, None, opts)
        manifest, child = frozen(args.manifest)
        handle = [args.deleted_with] if args.deleted_with else []
        order = pulumi.ResourceOptions(parent=self, depends_on=handle, deleted_with=args.deleted_with)
        self.resource = declare(name, manifest, child.merge(order))
        self.register_outputs({})
