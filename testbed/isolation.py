"""Keeps the bed off the machine: its own cgroups, mounts, processes, kernel settings and network."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from .programs import run

CGROUPS = Path("/sys/fs/cgroup")
HIERARCHIES = ("blkio", "cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids", "systemd")
NODE = "testbed"
ADDRESS = "10.244.0.1"
SLURM_NODES = {"n1": "10.244.0.201", "n2": "10.244.0.202", "n3": "10.244.0.203"}
PODS = "10.244.0.0/24"
SERVICES = "10.96.0.0/24"

# The kubelet would set these for the whole machine. It is shown files that say so already.
KERNEL_SETTINGS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


def check_machine() -> None:
    if os.geteuid() or not all((CGROUPS / name).is_dir() for name in HIERARCHIES):
        raise SystemExit("testbed: it needs root, on Debian with cgroup v1. See docs/testing.md.")


def _make_cgroup(path: Path) -> None:
    path.mkdir()
    for name in ("cpuset.cpus", "cpuset.mems"):
        if (path / name).exists():
            (path / name).write_text((path.parent / name).read_text())


def _remove_cgroup(path: Path) -> None:
    for _ in range(100):
        with contextlib.suppress(OSError):
            for folder, _, _ in os.walk(path, topdown=False):
                os.rmdir(folder)
            return
        time.sleep(0.1)
    print(f"testbed: could not remove {path}")


@contextlib.contextmanager
def _cgroups() -> Iterator[list[Path]]:
    """Children of the caller's cgroups, so that the caller's limits still hold."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    current = {name.removeprefix("name="): path for _, names, path in lines for name in names.split(",")}
    with contextlib.ExitStack() as cleanup:
        paths = [
            CGROUPS / name / current[name].lstrip("/") / f"trainstack-{os.getpid()}" for name in HIERARCHIES
        ]
        for path in paths:
            _make_cgroup(path)
            cleanup.callback(_remove_cgroup, path)
        yield paths


def run_isolated(command: list[str], env: dict[str, str]) -> int:
    """Run a command under a new PID 1. When that ends, the kernel ends all the rest."""
    with _cgroups() as paths:

        def join() -> None:
            for path in paths:
                (path / "cgroup.procs").write_text("0")

        namespaces = ["--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--mount-proc"]
        unshare = ["unshare", *namespaces, "--kill-child", "catatonit", "--", *command]
        with subprocess.Popen(unshare, env=env, preexec_fn=join) as process:
            try:
                return process.wait()
            finally:
                process.kill()


def _cover(target: str | Path, source: Path, text: str | None = None) -> None:
    if text is None:
        source.mkdir()
    else:
        source.write_text(text)
    run("mount", "--bind", source, target)


def furnish(state: Path) -> None:
    """Set up the new namespaces, from inside."""
    socket.sethostname(NODE)
    for place in ("/run", "/dev/shm"):
        run("mount", "-t", "tmpfs", "none", place)
    _cover("/var/lib", state / "lib")
    _cover("/var/log", state / "var-log")
    _cover(
        "/etc/hosts",
        state / "hosts",
        f"127.0.0.1 localhost\n{ADDRESS} {NODE}\n"
        + "".join(f"{ip} {name}\n" for name, ip in SLURM_NODES.items()),
    )
    _cover("/etc/resolv.conf", state / "resolv.conf", f"nameserver {ADDRESS}\n")
    for name, value in KERNEL_SETTINGS.items():
        _cover(f"/proc/sys/{name}", state / name.replace("/", "."), f"{value}\n")

    run("mount", "-t", "sysfs", "none", "/sys")
    run("mount", "-t", "tmpfs", "none", CGROUPS)
    for name in HIERARCHIES:
        (CGROUPS / name).mkdir()
        run(
            "mount",
            "-t",
            "cgroup",
            "-o",
            "none,name=systemd" if name == "systemd" else name,
            "none",
            CGROUPS / name,
        )
        _make_cgroup(CGROUPS / name / "pods")
    run("mount", "--make-rshared", "/")

    for step in (
        "link set lo up",
        "link add cni0 address 02:00:00:00:00:01 type bridge",
        f"address add {ADDRESS}/24 dev cni0",
        "link set cni0 up",
        f"route add {SERVICES} dev cni0",
    ):
        run("ip", *step.split())
