"""Declares a rendered manifest as a custom resource."""

import pulumi
from pulumi_kubernetes.apiextensions import CustomResource

from trainstack.runner.files import Json


def declare(name: str, manifest: Json, opts: pulumi.ResourceOptions) -> CustomResource:
    return CustomResource(
        name,
        api_version=manifest["apiVersion"],
        kind=manifest["kind"],
        metadata=manifest["metadata"],
        spec=manifest["spec"],
        opts=opts,
    )


def frozen(manifest: Json) -> tuple[Json, pulumi.ResourceOptions]:
    """Make a run's object one that no edit updates, and whose deletion starts nothing again."""
    metadata = manifest["metadata"]
    annotations = {**metadata.get("annotations", {}), "pulumi.com/deletionPropagationPolicy": "background"}
    kept = {key: metadata[key] for key in ("name", "namespace", "labels") if key in metadata}
    opts = pulumi.ResourceOptions(
        ignore_changes=["spec", "metadata.labels", "metadata.annotations"], delete_before_replace=True
    )
    return {**manifest, "metadata": {**kept, "annotations": annotations}}, opts
