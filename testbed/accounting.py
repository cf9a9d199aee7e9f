"""A second Slurm cluster inside the bed, with accounting and a site's rules, while a test needs it."""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .cluster import Cluster, succeeds, until
from .isolation import ADDRESS, NODE
from .programs import run
from .slurm import USERS

FOLDER = Path("/run/strict")
ACCOUNTING = f"AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost={ADDRESS}\n"
SLURM = f"""
ClusterName=strict
SlurmctldHost={NODE}
SlurmctldPort=7817
SlurmdPort=7818
SlurmUser=root
StateSaveLocation={FOLDER}/state
SlurmdSpoolDir={FOLDER}/spool
SlurmctldPidFile={FOLDER}/slurmctld.pid
SlurmdPidFile={FOLDER}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
AccountingStorageEnforce=associations,limits
PrivateData=jobs
JobSubmitPlugins=lua
NodeName=s1 NodeHostname={NODE} CPUs=32 RealMemory=64000
PartitionName=ruled Nodes=s1 Default=YES MaxTime=30
{ACCOUNTING}"""
RULES = """
function slurm_job_submit(job)
  if job.min_mem_per_node then
    slurm.log_user("this site forbids --mem")
    return slurm.ERROR
  end
  return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
"""
SLURMDBD = f"""
DbdHost={NODE}
SlurmUser=root
PidFile={FOLDER}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
"""


@contextlib.contextmanager
def strict_cluster(bed: Cluster) -> Iterator[Path]:
    """Yields a slurm.conf of the bed's own cluster from which `--clusters=strict` reaches this one.

    It forbids `--mem`, hides other users' jobs, and runs one job at a time for each user of account `lab`.
    """
    own, login = FOLDER / "slurm.conf", FOLDER / "login.conf"
    with contextlib.ExitStack() as cleanup:

        def start(name: str, *command: str) -> None:
            daemon = bed.start(f"strict-{name}", f"SLURM_CONF={own}", name, *command)
            cleanup.callback(daemon.wait)
            cleanup.callback(daemon.kill)

        FOLDER.mkdir()
        cleanup.callback(shutil.rmtree, FOLDER, ignore_errors=True)
        own.write_text(SLURM)
        login.write_text(Path("/etc/slurm/slurm.conf").read_text() + ACCOUNTING)
        shutil.copy("/etc/slurm/cgroup.conf", FOLDER)
        (FOLDER / "job_submit.lua").write_text(RULES)
        (FOLDER / "slurmdbd.conf").touch(0o600)
        (FOLDER / "slurmdbd.conf").write_text(SLURMDBD)

        database = ("--no-defaults", "--user=root", f"--datadir={FOLDER}/database")
        run("mariadb-install-db", *database, "--skip-test-db")
        listening = ("--bind-address=127.0.0.1", f"--socket={FOLDER}/mysql.sock", "--skip-grant-tables")
        start("mariadbd", *database, *listening)
        until((FOLDER / "mysql.sock").exists, "MariaDB")
        start("slurmdbd", "-D")
        manage = ("env", f"SLURM_CONF={own}", "sacctmgr", "--immediate")
        succeeds(*manage, "add", "cluster", "strict")
        run(*manage, "add", "account", "lab")
        run(*manage, "add", "user", ",".join(USERS), "account=lab", "maxjobs=1")
        start("slurmctld", "-D", "-c")
        start("slurmd", "-D", "-N", "s1")
        states = ("env", f"SLURM_CONF={login}", "sinfo", "--clusters=strict", "--noheader", "--format=%t")
        until(lambda: subprocess.run(states, capture_output=True).stdout == b"idle\n", "the strict cluster")
        yield login
