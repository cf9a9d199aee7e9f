"""Who is launching, and where a stack's runs are. Only the config moves a stack."""

import os
from dataclasses import dataclass

from .. import project as paths
from ..config.models import StackConfig
from ..errors import ConfigError, Findings, InvalidError, Problem, TrainstackError
from ..gcp.google import require_extra
from ..identity import digest, local_user, slug
from ..location import AwsPlace, GcpPlace, Location
from ..targets.kubernetes.platform import namespaces
from .receipt import Receipt

UNKNOWN_ACCOUNT = "000000000000"  # for rendering a stack that has never asked AWS


def current_owner(config: StackConfig, earlier: Receipt | None, connect: bool = True) -> str:
    given = config.owner or os.environ.get("LAUNCHER_ID") or (earlier.owner if earlier else None)
    if given or not (config.on_aws and connect):
        return given or local_user()
    from ..aws.account import login

    return login(config.aws.region, config.aws.profile).owner()


@dataclass(frozen=True)
class Locator:
    config: StackConfig
    stack: str
    owner: str
    recorded: Location | None  # where the stack is now
    last: Location | None  # where it was, perhaps before a `destroy`
    findings: Findings
    connect: bool

    def locate(self) -> Location:
        recorded = self.recorded if self.recorded and self.recorded.target == self.config.target else None
        if self.config.on_aws:
            found = self._on_aws(recorded)
        elif self.config.made_cluster:
            found = self._on_gcp(recorded)
        elif self.config.target == "slurm":
            found = self._slurm(recorded)
        else:
            found = self._local(recorded) if self.config.target == "local" else self._cluster(recorded)
        self._check_stays_in_its_cloud(found)
        return found

    def _check_stays_in_its_cloud(self, found: Location) -> None:
        """One update would need the old platform gone, and the new one there, at the same time."""
        old = self.recorded
        if self.connect and old and old.cloud and not old.within("").same_place(found.within("")):
            raise TrainstackError(
                f"This stack is in {old}. To move it, put its target and its cloud's keys back, "
                "and run `pulumi destroy` first. Its data stays."
            )

    def _local(self, recorded: Location | None) -> Location:
        home = str(paths.home())
        if recorded and recorded.home != home:
            self.findings.warn(
                f"This stack keeps its runs in {recorded.home} until it is destroyed, not in {home}."
            )
        return recorded or Location(target="local", home=home)

    def _slurm(self, recorded: Location | None) -> Location:
        """Another login node of the same cluster is the same place."""
        settings = self.config.slurm
        place = Location(
            target="slurm", context=settings.host or "", python=settings.python, home=settings.root
        )
        if not self.connect:
            return recorded or place
        from ..targets.slurm.target import SlurmTarget

        home, cluster = SlurmTarget(place).ask("resolve")
        return place.replace(home=home, cluster=cluster)

    def _namespace(self, recorded: Location | None) -> str:
        served = namespaces(self.config)
        return recorded.namespace if recorded and recorded.namespace in served else served[0]

    def _cluster(self, recorded: Location | None) -> Location:
        context = self.config.kubernetes.context or (
            recorded.context if recorded and not recorded.cloud else ""
        )
        cluster = recorded.cluster if recorded and recorded.context == context else ""
        namespace = self._namespace(recorded)
        if self.connect and not cluster:
            from ..targets.kubernetes.api import Api, choose_context
            from ..targets.kubernetes.target import cluster_identity

            try:
                context = choose_context(context or None)
            except InvalidError as error:
                self.findings.add("kubernetes.context", context or None, error.what, error.fix)
                self.findings.raise_problems()
            cluster = cluster_identity(Api(context, namespace))
        return Location(target="kubernetes", context=context, namespace=namespace, cluster=cluster)

    def _own_name(self) -> str:
        if self.config.role == "platform":
            return slug(self.stack, 24)
        return f"{slug(self.stack, 17)}-{digest(self.owner, length=6)}"

    def _on_gcp(self, recorded: Location | None) -> Location:
        settings, last = self.config.gcp, recorded or self.last
        if self.connect:
            require_extra()
        if not settings.project:
            problem = Problem("gcp.project", None, "GKE needs it", "set it to your project's id.")
            raise ConfigError(*self.findings.problems, problem)
        name = settings.name or (last.gcp.name if last and last.gcp else self._own_name())
        place = GcpPlace(project=settings.project, region=settings.region, name=name)
        return Location(
            target="kubernetes", context=place.context, namespace=self._namespace(recorded), gcp=place
        )

    def _aws_place(self, recorded: AwsPlace | None) -> AwsPlace:
        """The name and region outlast a `destroy`, so that a new login still finds the data."""
        settings, last = self.config.aws, recorded or (self.last.aws if self.last else None)
        if self.config.role == "run" and not settings.name:
            fix = "set it to the platform's, which is by default the name of its stack."
            raise ConfigError(
                *self.findings.problems, Problem("aws.name", None, "it says which platform to use", fix)
            )
        name, region = (
            settings.name or (last.name if last else self._own_name()),
            settings.region or (last.region if last else None),
        )
        place = AwsPlace(
            account=last.account if last else UNKNOWN_ACCOUNT,
            region=region or "us-east-1",
            name=name,
            profile=settings.profile or "",
        )
        if recorded or not self.connect:
            return place.replace(partition=last.partition) if last else place
        from ..aws.account import login

        account = login(region, settings.profile)
        if not account.region:
            fix = "set it, like `pulumi config set aws.region us-east-1`."
            raise ConfigError(
                *self.findings.problems, Problem("aws.region", None, "your AWS login names none", fix)
            )
        _, partition, _, _, number, _ = account.caller().split(":", 5)
        return place.replace(partition=partition, account=number, region=account.region)

    def _on_aws(self, recorded: Location | None) -> Location:
        place = self._aws_place(recorded.aws if recorded else None)
        if self.config.target == "batch":
            return Location(
                target="batch",
                context=place.arn("ssm", f"parameter{place.path}"),
                namespace=place.name,
                aws=place,
            )
        return Location(
            target="kubernetes", context=place.cluster_arn, namespace=self._namespace(recorded), aws=place
        )
