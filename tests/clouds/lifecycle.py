"""Apply, a second plan, an edit, destroy and the next `up`, against moto. `./lifecycle` runs it."""

import json
from collections import Counter
from pathlib import Path

import pytest
from clouds.completed_moto import LACKED, CompletedMoto
from clouds.tofu import Tofu
from clouds.translation import Translation
from moto.iam.models import SERVICE_NAME_CONVERSION
from moto.s3.models import s3_backends
from support.graph import login_commands

pytestmark = pytest.mark.timeout(3600)

SHARED = {"role": "platform", "aws.launchers": "arn:aws:iam::123456789012:user/ada", "profiles": "cpu,gpus"}
PLATFORMS = {"batch": {"target": "batch"}, "eks": {"target": "kubernetes", "kubernetes.cluster": "eks"}}
AT_MOTO = {"s3_use_path_style": True, "skip_metadata_api_check": True, "max_retries": 2}
AT_ONCE = "-parallelism=50"  # most of the time goes on the provider's fixed waits


@pytest.fixture
def aws(monkeypatch, tmp_path):
    assert Path("/proc/net/route").read_text().splitlines()[1:] == [], "Run tests/clouds/lifecycle."
    login_commands(monkeypatch, tmp_path)
    monkeypatch.setenv("MOTO_IAM_LOAD_MANAGED_POLICIES", "true")
    monkeypatch.setitem(SERVICE_NAME_CONVERSION, "spot", "EC2Spot")  # as AWS names spot's role
    with CompletedMoto() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        server.prepare()
        server.client("iam").create_user(UserName="ada")
        yield server


def plan(tofu, step, stack):
    """Prints what would change, and returns the kinds of change."""
    without = {own for own in stack.nodes if own.partition(".")[0] in LACKED}
    tofu.write(stack.provider_settings() | AT_MOTO, stack.resources(without))
    tofu("plan", "-out=plan", AT_ONCE)
    changes = json.loads(tofu("show", "-json", "plan"))["resource_changes"]
    actions = {one["address"]: "+".join(one["change"]["actions"]) for one in changes}
    print(f"{step}: {dict(Counter(actions.values()))}, and {len(without)} that moto lacks")
    for own, action in actions.items():
        if action not in ("create", "no-op"):
            print(f"  {action} {own}")
    return set(actions.values())


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_platforms_whole_life(aws, tmp_path, platform):
    settings, tofu = SHARED | PLATFORMS[platform], Tofu(tmp_path / "tofu", "aws", wrapper=())
    first = Translation(tmp_path, settings)
    # Now, while there is no cluster: the program would dial the endpoint that moto makes up for one.
    (tmp_path / "profiles").mkdir()
    (tmp_path / "profiles" / "cpu.yaml").write_text(
        "instance_types: [m7i.xlarge]\ndisk_size: 300Gi\nmax_cpus: 8"
    )
    edits = {"profiles": "cpu,gpus,a100", "aws.policies": "arn:aws:iam::aws:policy/AmazonS3ReadOnlyAccess"}
    edited = Translation(tmp_path, settings | edits, first.graph.receipt())

    print(f"\n{platform}")
    assert plan(tofu, "up", first) == {"create"}
    tofu("apply", AT_ONCE, "plan")
    assert plan(tofu, "a second plan", first) == {"no-op"}

    assert {"create"} <= plan(tofu, "an edit", edited) <= {"create", "update", "no-op"}
    tofu("apply", AT_ONCE, "plan")
    place, efs = first.graph.site.location.aws, aws.client("efs")
    s3 = s3_backends["123456789012"]["aws"]  # the bucket's policy refuses plain HTTP, which moto serves
    s3.put_object(place.bucket, "data", b"kept")
    (file_system,) = (one["FileSystemId"] for one in efs.describe_file_systems()["FileSystems"])

    retained = [own for own, node in edited.nodes.items() if node.request.retainOnDelete]
    tofu("state", "rm", *retained)
    print(f"destroy: {tofu('destroy', '-auto-approve', AT_ONCE).splitlines()[-1]} {len(retained)} retained.")
    assert billing(aws) == []

    second = Translation(tmp_path, settings)
    assert plan(tofu, "the next up", second) == {"create"}
    tofu("apply", AT_ONCE, "plan")
    assert [one["FileSystemId"] for one in efs.describe_file_systems()["FileSystems"]] == [file_system]
    assert efs.describe_mount_targets(FileSystemId=file_system)["MountTargets"]
    assert s3.get_object(place.bucket, "data").value == b"kept"
    assert billing(aws)


def billing(aws):
    """What costs money by the hour, or would start machines."""
    ec2 = aws.client("ec2")
    return [
        *aws.client("eks").list_clusters()["clusters"],
        *aws.client("batch").describe_compute_environments()["computeEnvironments"],
        *(one for one in ec2.describe_nat_gateways()["NatGateways"] if one["State"] != "deleted"),
        *ec2.describe_addresses()["Addresses"],
    ]
