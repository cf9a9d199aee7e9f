"""Starts Slurm inside the bed: nodes in networks of their own, an sshd in front, and two ordinary users."""

import os
from pathlib import Path

from . import images
from .cluster import Cluster, succeeds, until
from .isolation import ADDRESS, NODE, SLURM_NODES
from .programs import CACHE, building, conda, install_debian_packages, is_cached, run

# They exist only in the bed's mount namespace. `ssh login` is the first, and `ssh bob@login` the second.
USERS = {"alice": 42001, "bob": 42002}
TEAM = 42000  # a group of both
# What their jobs need from the bed's cache, which may lie in a home that is closed to them.
PROGRAMS = Path("/run/programs")

SLURM = """
ClusterName=bed
SlurmctldHost={node}
SlurmUser=root
StateSaveLocation={state}/slurm-state
SlurmdSpoolDir=/run/slurm-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
KillWait=10
MinJobAge=2
MaxJobCount=30000
GresTypes=gpu
NodeName=n[1-3] CPUs=32 RealMemory=64000 Gres=gpu:h100:4
PartitionName=main Nodes=n[1-2] Default=YES MaxTime=60
PartitionName=low Nodes=n3
PartitionName=urgent Nodes=n3 PriorityTier=2
"""
SSHD = """
ListenAddress {address}
HostKey /etc/ssh/key
AuthorizedKeysFile /etc/ssh/key.pub
StrictModes no
UsePAM no
KbdInteractiveAuthentication no
PasswordAuthentication no
MaxSessions 50
PermitRootLogin no
"""
SSH = """
Host login
  User alice
  HostName {address}
  IdentityFile /etc/ssh/key
  IdentitiesOnly yes
  UserKnownHostsFile /etc/ssh/known_hosts
"""


def _programs() -> dict[str, Path]:
    image = CACHE / "apptainer-image-1"
    if not is_cached(image):
        archive = images.archive()
        with building(image) as scratch:
            run("tar", "-xf", archive, "python.tar", cwd=scratch)
            image.mkdir()
            run("tar", "-xf", scratch / "python.tar", "--exclude=./dev/*", cwd=image)
    return {"torch": conda("torch-1"), "apptainer": conda("apptainer-1.4", "apptainer=1.4"), "image": image}


def install() -> None:
    """Call it outside the bed, where there is a network."""
    install_debian_packages(("mariadb-client-core", "mariadb-server-core", "slurmdbd"))
    _programs()


def _add_users(cluster: Cluster) -> None:
    entries = {
        "passwd": [f"{name}:*:{uid}:{uid}::/run/home/{name}:/bin/bash" for name, uid in USERS.items()],
        "group": [*(f"{name}:*:{uid}:" for name, uid in USERS.items()), f"team:*:{TEAM}:{','.join(USERS)}"],
    }
    for file, added in entries.items():
        known = Path("/etc", file).read_text().splitlines()
        run("mount", "--bind", cluster.write(file, "\n".join([*known, *added, ""])), f"/etc/{file}")
    for name, uid in USERS.items():
        home = Path("/run/home", name)
        home.mkdir(0o700, parents=True)
        os.chown(home, uid, uid)
        # The umask is that of most sites where each user has a group of their own.
        profile = f"echo Welcome to the login node\numask 002\nPATH=$PATH:{PROGRAMS}/apptainer/bin\n"
        (home / ".bash_profile").write_text(profile)
    for name, folder in _programs().items():
        (PROGRAMS / name).mkdir(parents=True)
        run("mount", "--bind", "-o", "ro", folder, PROGRAMS / name)


def _settings(cluster: Cluster, name: str, files: dict[str, str]) -> None:
    for file, text in files.items():
        cluster.write(f"{name}/{file}", text.format(node=NODE, address=ADDRESS, state=cluster.state))
    run("mount", "--bind", cluster.state / name, f"/etc/{name}")


def _start_sshd(cluster: Cluster) -> None:
    _settings(cluster, "ssh", {"sshd_config": SSHD, "ssh_config": SSH})
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "/etc/ssh/key")
    Path("/etc/ssh/known_hosts").write_text(f"{ADDRESS} {Path('/etc/ssh/key.pub').read_text()}")
    os.mkdir("/run/sshd")
    cluster.start("sshd", "/usr/sbin/sshd", "-D", "-e")


def start(cluster: Cluster) -> None:
    """It has no accounting, and forgets a job soon after its end."""
    _add_users(cluster)
    gres = "Name=gpu Type=h100 File=/run/gpu/nvidia[0-3]\n"
    _settings(
        cluster, "slurm", {"slurm.conf": SLURM, "gres.conf": gres, "cgroup.conf": "CgroupPlugin=cgroup/v1\n"}
    )
    for folder in ("/run/munge", "/run/gpu"):
        os.mkdir(folder)
    for index in range(4):
        run("mknod", f"/run/gpu/nvidia{index}", "c", "1", "3")
    run("mungekey", "--create", "--keyfile=/run/munge/key")
    cluster.start(
        "munge",
        "munged",
        "--foreground",
        "--force",
        "--key-file=/run/munge/key",
        "--seed-file=/run/munge/seed",
    )
    succeeds("munge", "--no-input")
    cluster.start("slurmctld", "slurmctld", "-D", "-c")
    for name, address in SLURM_NODES.items():
        for step in (
            f"netns add {name}",
            f"link add to-{name} type veth peer name eth0 netns {name}",
            f"link set to-{name} master cni0 up",
            f"-n {name} link set lo up",
            f"-n {name} address add {address}/24 dev eth0",
            f"-n {name} link set eth0 up",
        ):
            run("ip", *step.split())
        own = (
            "ip",
            "netns",
            "exec",
            name,
            "unshare",
            "--uts",
            "sh",
            "-c",
            'hostname "$0" && exec slurmd -D -N "$0"',
            name,
        )
        cluster.start(f"slurmd-{name}", *own)
    _start_sshd(cluster)
    succeeds("sinfo")
    until(
        lambda: run("sinfo", "--noheader", "--format=%D %t").strip() == "3 idle",
        "Slurm's nodes",
    )
