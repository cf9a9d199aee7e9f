"""One node's script in one attempt: starting it, saying how it failed, and keeping what it wrote."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import threading

from .. import written
from ..attempt import Attempt, outcome
from ..files import Json
from ..frameworks import ray_settings
from ..hosts.base import Host
from ..metrics.collector import Collector
from ..output import Log
from ..packages import request
from ..processes import table
from ..processes.children import Children
from ..redactor import Redactor
from . import arguments, causes, environment, outputs, setup_environment, shell, srun


class Job:
    def __init__(self, spec: Json, host: Host, attempt: Attempt, log: Log, redactor: Redactor) -> None:
        self._spec = spec
        self._host = host
        self._folder = host.folder
        self._attempt = attempt
        self._log = log
        self._redactor = redactor
        self._root = host.root(attempt)
        self._marks = host.own_folder(attempt)
        self._collector = Collector(spec, host.folder, host.rank, redactor)
        self._earlier_kills = causes.oom_kills()
        self._lock = threading.Lock()
        self._warned: dict[str, shell.Failure] | None = {}  # by part; None once the script is being stopped
        self._stands_by = srun.starts_once(spec) and host.rank > 0  # only for the tasks of node 0's script
        self.ends_with_node_0 = self._stands_by or spec["framework"] == "ray"
        on_every_node = bool(spec.get("slurm")) and spec["nodes"] > 1 and not srun.starts_once(spec)
        self._may_wait_for_srun = on_every_node and host.rank == 0
        self._begun = self._stands_by
        self.process: subprocess.Popen[bytes] | None = None

    def _warn(self, kind: str, text: str, about: str = "") -> None:
        self._folder.warn(kind, self._redactor.mask_text(text), about)

    def unpack(self) -> None:
        self._marks.mkdir(mode=0o700, parents=True, exist_ok=True)
        if srun.starts_once(self._spec):
            srun.kill_tasks()  # those that started too late to be stopped with the attempt before
        self._host.fetch_code()
        environment.unpack(None if self._stands_by else self._host.archive, self._root)

    def _resume_match(self) -> str:
        spec = self._spec
        match = arguments.find_match(spec, self._folder, self._attempt)
        if match:
            self._log.say(f"resuming from {match}")
        elif spec["resume_when"] and (self._attempt.number > 1 or spec["resume_from"]):
            self._warn(
                "started-over",
                f"Attempt {self._attempt.number} started from the beginning, as nothing in the checkpoint "
                f"folder matched {spec['resume_when']}. Check run.resume.when and run.outputs, "
                "or save more often.",
            )
        return match

    def prepare(self) -> None:
        """Call it once the checkpoint folder is complete, and before `start`."""
        if self._host.keeps_work:
            for earlier in self._folder.attempts()[:-1]:
                if earlier.unkept(self._host.rank).exists():  # its runner was killed
                    self._keep_files(earlier)
        outputs.link(self._spec["outputs"], self._root, self._folder)
        (self._marks / "linked").touch()
        self._collector.begin(self._root, self._attempt.number)

    def start(self, sink: int) -> None:
        spec, host = self._spec, self._host
        if self._stands_by:
            self._log.say("the script runs on node 0, whose log has the output of its srun's tasks")
            self.process = subprocess.Popen([shell.find(), "-c", srun.IDLE], start_new_session=True)
            return
        program, variables = shell.program(
            spec, self._root, arguments.fill_in(spec, host, self._resume_match())
        )
        env = {**environment.environment(spec, host, self._attempt), **variables}
        env["TRAINSTACK_MARKS"] = str(self._marks)
        if srun.starts_once(spec):
            env = srun.as_under_sbatch(env, {**spec["env"], **host.secrets})
        if spec.get("slurm"):  # an sbatch script expects to have been submitted from its repo
            env["SLURM_SUBMIT_DIR"] = str(self._root)
        if spec["packages"]:
            env[request.VARIABLE] = request.request_for(spec, host, self._root, self._marks / "venv")
        if {spec["stall"]["then"], spec["idle"]["then"]} != {"warn"}:
            from ..watching.stacks import install_hook

            env["TRAINSTACK_HOOK"] = str(install_hook(self._marks / "hook"))
        pipe = setup_environment.listen(self._marks, env, host.secrets)
        env["TRAINSTACK_ENVIRONMENT_FD"] = str(pipe)
        try:
            self.process = subprocess.Popen(
                [os.path.basename(shell.find()), "-c", program],
                executable=shell.find(),
                cwd=self._root,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                pass_fds=[pipe],
                start_new_session=True,
            )
        finally:
            os.close(pipe)

    def has_begun(self) -> bool:
        """Whether its environment is built and `run.setup` is over."""
        self._begun = self._begun or (self._marks / "script").exists()
        return self._begun

    def pids(self) -> list[int]:
        """The script's processes on this node."""
        return table.descendants(srun.is_task if srun.starts_once(self._spec) else None)

    def log_stacks(self) -> list[Json]:
        """Returns where this node's ranks stood."""
        from ..watching.stacks import dump

        if not table.available():
            return []
        once = srun.starts_once(self._spec)  # then its tasks, on every node, run node 0's copy of the code
        root = self._root.with_name(f"node-0.attempt-{self._attempt.number}") if once else self._root
        tops = table.snapshot() + (table.trees(srun.is_task) if once else [])
        places = dump(tops, self._host.rank, root, self._log)
        return [{**one, "place": self._redactor.mask_text(one["place"])} for one in places]

    def stop(self, children: Children) -> None:
        """Returns when none of the script's processes is left on this node."""
        grace, session = self._spec["grace"], self.process.pid if self.process else None
        if srun.starts_once(self._spec):
            srun.stop(children, grace, session)
        else:
            children.stop(grace, session)

    def _passed_over(self, exit_code: int | None) -> dict[str, shell.Failure]:
        """In `setup` and in `command`, the first line that failed without ending the script."""
        failures = shell.failures(self._marks)
        while exit_code and failures and failures[-1].code == exit_code:
            failures.pop()
        return {failure.part: failure for failure in reversed(failures)}

    def note_failures(self, exit_code: int | None = None, last: bool = False) -> None:
        """With `last`, what fails from now on is put down to the stop signal."""
        with self._lock:
            if self._warned is None or self._spec["strict"]:
                return
            found = self._passed_over(exit_code)
            for part in self._warned.keys() - found.keys():
                self._folder.warn("step-failed", None, part)
            for part, failure in found.items() - self._warned.items():
                text = f"The run went on although, {failure}. Set run.strict to true to fail it there"
                self._warn("step-failed", f"{text}, or add `|| true` to a line that may fail.", part)
            self._warned = None if last else found

    def look(self) -> None:
        """Call it every few seconds, from any thread."""
        self._collector.collect()
        self.note_failures()
        if self._may_wait_for_srun and srun.is_waiting():
            self._may_wait_for_srun = False
            self._warn(
                "srun-waits",
                "The script started on every node and calls srun, which waits for ever. "
                "Kill the run, and set run.slurm.once to true.",
            )

    def failure(self, code: int) -> Json:
        """The outcome of a script that has exited with this code."""
        where = f" on node {self._host.rank}" if self._spec["nodes"] > 1 else ""
        if self._spec["packages"] and not (self._marks / "setup").exists():
            return {**outcome("failed", exit_code=code), **request.failure(self._spec, where)}
        failures = shell.failures(self._marks) if self._spec["strict"] else []
        if failures:
            return outcome("failed", self._redactor.mask_text(f"{failures[-1]}{where}"), code)
        in_setup = self._spec["setup"] and not (self._marks / "script").exists()
        return outcome(
            "failed", f"{'run.setup' if in_setup else 'the script'} exited with {code}{where}", code
        )

    def explain(self, result: Json) -> Json:
        """Adds what the log says to a failure, and to the outcome of a node that a peer stopped."""
        failed = result["state"] == "failed" and result["exit_code"]
        if not (failed or result["state"] == "stopped"):
            return result
        found = causes.diagnose(self._folder.log(self._host.rank, self._attempt.number))
        if causes.oom_kills() > self._earlier_kills:
            found.update(cause="out-of-memory", telling=True)
        elif self._log.full:
            found.update(cause="disk-full", telling=True)
        explained = causes.explain(result, found) if failed else result
        return {**explained, "found": found} if self._spec["nodes"] > 1 else explained

    def _keep_files(self, attempt: Attempt) -> None:
        """If this fails, the attempt's mark stays, which `status` warns of."""
        root, rank, folder = self._host.root(attempt), self._host.rank, self._folder
        started, linked = (self._host.own_folder(attempt) / mark for mark in ("script", "linked"))
        with contextlib.suppress(OSError):
            # Until it is linked, an output holds the repo's own files, which must not replace newer ones.
            if linked.exists() and (replaced := outputs.rescue(self._spec["outputs"], root, folder)):
                self._warn(
                    "output-replaced",
                    f"The script replaced {replaced[0]}, so that was kept only when the attempt ended. "
                    "Set run.outputs to a folder above what the script deletes.",
                )
            destination = folder.files / f"node-{rank}" if rank else folder.files
            if started.exists() and (
                missed := outputs.keep_files(root, started, self._spec["outputs"], destination)
            ):
                self._warn("files-not-kept", self._not_kept(missed, attempt))
            attempt.unkept(rank).unlink(missing_ok=True)

    def _not_kept(self, missed: list[tuple[int, str]], attempt: Attempt) -> str:
        size, name = max(missed)
        others = f" and {len(missed) - 1:,} more" if len(missed) > 1 else ""
        fate = f"stayed in {self._host.root(attempt)}" if self._host.keeps_work else "went with the container"
        return (
            f"{name[:200]} ({written.show_size(size)}){others} could not be copied to files/, which takes "
            f"{outputs.MOST_BYTES >> 30} GiB and {outputs.MOST_FILES:,} files, and {fate}. "
            "Set run.outputs to the folder where the script saves."
        )

    def finish(self, succeeded: bool) -> None:
        """Call it when none of the script's processes is left."""
        setup_environment.forget(self._marks)
        if self._spec["framework"] == "ray":
            shutil.rmtree(ray_settings.temp_folder(self._host, self._attempt), ignore_errors=True)
        self._keep_files(self._attempt)
        self._collector.collect(last=True, succeeded=succeeded)
