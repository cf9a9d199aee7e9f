"""An EKS cluster that the stack makes: the settings that follow from it, and its kubeconfig. Pure."""

from ...config.models import S3Config, StackConfig
from ...runner.files import Json
from ...spec import AwsPlace

VERSION = "1.35"


def complete(config: StackConfig, place: AwsPlace) -> StackConfig:
    """The config of the same platform on a cluster that exists already."""
    settings = config.kubernetes
    addons = ("trainer", "karpenter", "nvidia", "efa", *["kueue"] * bool(config.quota.teams))
    changes = {
        "install": tuple(dict.fromkeys((*addons, *settings.install))),
        "cluster_name": place.prefix,
        "interruption_queue": place.prefix,
        "launchers": (*settings.launchers, *config.aws.launchers),
    }
    volumes = config.volumes.model_copy(update={"s3": S3Config(bucket=place.bucket, region=place.region)})
    return config.model_copy(update={"kubernetes": settings.model_copy(update=changes), "volumes": volumes})


def kubeconfig(place: AwsPlace, endpoint: str, authority: str) -> Json:
    """It holds no credentials: the AWS CLI makes a token from the user's login."""
    name = place.cluster_arn
    arguments = [
        "eks",
        "get-token",
        "--cluster-name",
        place.prefix,
        "--region",
        place.region,
        "--output",
        "json",
    ]
    arguments += ["--profile", place.profile] if place.profile else []
    login = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "aws", "args": arguments}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [
            {"name": name, "cluster": {"server": endpoint, "certificate-authority-data": authority}}
        ],
        "users": [{"name": name, "user": {"exec": login}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }
