"""One run: a Kubeflow TrainJob on Kubernetes, and a detached process on `local`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pulumi

from trainstack.config.load import RunRequest
from trainstack.config.models import RunConfig
from trainstack.errors import Findings
from trainstack.launch.plan import Launch, plan
from trainstack.launch.site import Site
from trainstack.targets.kubernetes import kinds, manifests
from trainstack.targets.kubernetes.target import KubernetesTarget

from .handles import RunHandle
from .messages import announce, plain_errors, report

TYPE = "trainstack:index:TrainJob"


@dataclass(frozen=True)
class TrainJobArgs:
    run: RunConfig | Launch  # a Launch, where the program has planned all its runs together
    site: Site
    secrets: Mapping[str, pulumi.Input[str]] = field(default_factory=dict, repr=False)  # on `local`
    after: Sequence[pulumi.Resource] = ()  # the platform


def _plan_alone(name: str, run: RunConfig, site: Site) -> Launch:
    findings = Findings()
    if not (run.repo or run.command):
        findings.add(f"runs.{name}.repo", None, "there is nothing to run", "set repo or command.")
    with plain_errors():
        planned = plan(
            [RunRequest(name, run)], site, None, findings, may_stop=run.replace, only_requested=True
        )
        report(findings)
    return planned.launches[0]


def urns(name: str) -> list[str]:
    """The URNs of a top-level TrainJob component and of its children."""
    api = f"kubernetes:{kinds.TRAIN_JOB.api_version}"
    children = (
        "",
        "$pulumi-python:dynamic/trainstack:Run",
        f"${api}:{kinds.TRAIN_JOB.kind}",
        "$trainstack:index:Runtime",
        f"$trainstack:index:Runtime${api}:{kinds.RUNTIME.kind}",
    )
    return [
        f"urn:pulumi:{pulumi.get_stack()}::{pulumi.get_project()}::{TYPE}{child}::{name}"
        for child in children
    ]


class TrainJob(pulumi.ComponentResource):
    run_name: pulumi.Output[str]  # resolves once the run is submitted

    def __init__(self, name: str, args: TrainJobArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        launch = args.run if isinstance(args.run, Launch) else _plan_alone(name, args.run, args.site)
        super().__init__(TYPE, name, None, opts)
        target = args.site.target
        on_cluster = isinstance(target, KubernetesTarget)
        order = pulumi.ResourceOptions(parent=self, depends_on=list(args.after))
        handle = RunHandle(name, launch, args.site, {} if on_cluster else args.secrets, order)
        job = (
            self._declare_objects(name, launch, target, handle)
            if isinstance(target, KubernetesTarget)
            else None
        )

        def submitted(_: str) -> str:
            if launch.spec and not pulumi.runtime.is_dry_run():
                if job and isinstance(target, KubernetesTarget):
                    with plain_errors():
                        target.mark_submitted(launch.spec.name)
                if launch.to_submit:
                    announce(launch.spec, self)
            return launch.receipt.name

        self.run_name = (job or handle).urn.apply(submitted)
        self.register_outputs({"runName": self.run_name})

    def _declare_objects(
        self, name: str, launch: Launch, target: KubernetesTarget, handle: RunHandle
    ) -> pulumi.Resource | None:
        """A submitted run is declared as it stands in the cluster, and not at all once it is gone.

        The handle deletes both objects, after saving the result that the TrainJob holds.
        """
        from .custom import declare, frozen
        from .runtime import Runtime, RuntimeArgs

        found = {}
        for kind, render in ((kinds.RUNTIME, manifests.runtime), (kinds.TRAIN_JOB, manifests.train_job)):
            with plain_errors():
                live = None if launch.new else target.api.get(kind, launch.receipt.name)
            found[kind] = live or (render(launch.spec) if launch.spec and launch.to_submit else None)
        after: list[pulumi.Resource] = [handle]
        if manifest := found[kinds.RUNTIME]:
            after.append(
                Runtime(name, RuntimeArgs(manifest, handle), pulumi.ResourceOptions(parent=self)).resource
            )
        if manifest := found[kinds.TRAIN_JOB]:
            manifest, opts = frozen(manifest)
            order = pulumi.ResourceOptions(parent=self, depends_on=after, deleted_with=handle)
            return declare(name, manifest, opts.merge(order))
        return None
