"""Inside the guest of testbed/nfs.py: starts the server and its clients, and lets a test disturb them."""

import contextlib
import ctypes
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

STARTED = "testbed: the command starts"
ENDED = "testbed: the command exited with "
EXPORT = Path("/mnt/export")
CLIENTS = [Path(f"/mnt/client-{number}") for number in range(5)]  # each with caches of its own
POWER_OFF = 0x4321FEDC


def _shell(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)


def _set_up(version: str) -> None:
    _shell(f"""
        mount -t proc none /proc; mount -t sysfs none /sys
        for place in /run /mnt /var/lib; do mount -t tmpfs none $place; done
        ln -s /proc/self/fd /dev/fd
        mkdir -p /run/lib/modules /run/rpcbind /run/tmp /var/lib/nfs/v4recovery {EXPORT}
        ln -s /usr/lib/uml/modules/* /run/lib/modules
        modprobe -d /run -a nfsd nfsv3 nfsv4 sch_netem
        ip link set lo up
        mount /dev/ubda {EXPORT}; mount -t nfsd none /proc/fs/nfsd
        touch /var/lib/nfs/etab /var/lib/nfs/rmtab
        rpcbind
        exportfs -i -o rw,no_root_squash,no_subtree_check,fsid=0 127.0.0.0/8:{EXPORT}
        rpc.mountd
        rpc.nfsd --grace-time 10 8
    """)
    for number, client in enumerate(CLIENTS):
        client.mkdir()
        source = f"127.0.0.{number + 2}:{EXPORT if version == '3' else '/'}"
        _shell(f"mount -t nfs -o vers={version},nosharecache,nolock {source} {client}")


@contextlib.contextmanager
def unreachable() -> Iterator[None]:
    """Every packet is lost. Each client comes back when its own retry is due."""
    _shell("tc qdisc add dev lo root netem loss 100%")
    yield
    _shell("tc qdisc del dev lo root")


@contextlib.contextmanager
def stopped() -> Iterator[None]:
    """The server closes its connections, and forgets which requests it has answered."""
    _shell("rpc.nfsd 0")
    yield
    _shell("rpc.nfsd 8")


def requests(client: Path) -> int:
    """How many the client has sent to the server so far."""
    sections = Path("/proc/self/mountstats").read_text().split("device ")
    own = next(section for section in sections if f" on {client} " in section)
    return sum(map(int, re.findall(r"(?m)^\s+[A-Z_]+: (\d+)", own)))


def _main(request: str) -> None:
    asked = json.loads(request)
    try:
        _set_up(asked["version"])
        print(STARTED, flush=True)
        code = subprocess.run(asked["command"], env={**asked["env"], "TMPDIR": "/run/tmp"}).returncode
        print(f"{ENDED}{code}", flush=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(error, flush=True)
    time.sleep(0.2)  # for the console
    ctypes.CDLL(None).reboot(POWER_OFF)


# On any other machine, this would change its mounts and switch it off.
if __name__ == "__main__" and os.getpid() == 1 and Path("/dev/ubda").exists():
    _main(sys.argv[1])
