"""Finds the selected stack, its target and its runs, without Pulumi."""

import re
from dataclasses import dataclass
from functools import cached_property

from ..config import sources
from ..config.load import Loaded, load
from ..errors import Findings, TrainstackError, nearest, suggest
from ..launch.receipt import Note
from ..project import Project, home
from ..spec import Location, Status
from ..targets import Target, open_target


@dataclass
class Session:
    project: Project | None
    stack: str | None

    @classmethod
    def open(cls, stack: str | None) -> "Session":
        project = Project.require() if stack else Project.find()
        if project and stack:
            stack = stack.rpartition("/")[2]
            if not project.stack_file(stack).exists() and not Note.read(project, stack):
                files = project.stack_file(stack).parent.glob("Pulumi.*.yaml")
                known = [path.name.removeprefix("Pulumi.").removesuffix(".yaml") for path in files]
                raise TrainstackError(f"--stack {stack}: no such stack here; {suggest(stack, known)}")
        return cls(project, stack or (project.selected_stack() if project else None))

    def require_stack(self) -> tuple[Project, str]:
        if not self.stack:
            Project.require()
            raise TrainstackError("No stack is selected. Run `pulumi stack select`, or pass --stack.")
        assert self.project
        return self.project, self.stack

    @cached_property
    def note(self) -> Note | None:
        return Note.read(self.project, self.stack) if self.project and self.stack else None

    def config(self, findings: Findings) -> Loaded:
        project, stack = self.require_stack()
        return load(sources.from_file(project.stack_file(stack), project.name), findings)

    @cached_property
    def target(self) -> Target:
        """Where the last update put the runs, whatever the config has been changed to since."""
        if self.note:
            return open_target(self.note.receipt.location)
        if not self.stack:
            return open_target(Location(target="local", home=str(home())))
        from ..launch.site import locate

        findings = Findings()
        config = self.config(findings).config
        # A mistake in a run's keys must not keep anyone from finding and killing runs.
        findings.problems = [one for one in findings.problems if one.key.startswith(("target", "kubernetes"))]
        findings.raise_problems()
        return open_target(locate(config, None, findings, connect=True))

    def find(self, text: str | None) -> Status:
        """The run with this name, unique prefix or pod name; by default the one launched last."""
        if text is None:
            text = self.note.last if self.note else None
            if text is None:
                subject = (
                    f"Stack {self.stack} has launched no run from here"
                    if self.stack
                    else "No stack is selected"
                )
                raise TrainstackError(f"{subject}. Name a run; `trainstack ps` lists them.")
            if run := self.target.observe(text):
                return run
            raise TrainstackError(f"{text}, the run launched last, is not in {self.target.location}.")
        name = text.strip().lower().rpartition("/")[2]
        if not re.fullmatch(r"[a-z0-9-]{1,253}", name):
            raise TrainstackError(f"{text!r} is no run's name. `trainstack ps` lists them.")
        for exact in dict.fromkeys((name, re.sub(r"-node-0(-\d+(-\w{5})?)?$", "", name))):
            if (
                len(exact) <= 63
                and exact[-1] != "-"
                and exact[0] != "-"
                and (run := self.target.observe(exact))
            ):
                return run
        runs = self.target.runs()
        matches = [run for run in runs if run.name.startswith(name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            listed = "".join(f"\n  {run.name}  {run.state}" for run in matches)
            raise TrainstackError(f"{text} could mean any of:{listed}")
        match = nearest(name, (run.name for run in runs))
        hint = f"Did you mean {match}?" if match else "`trainstack ps` lists them."
        raise TrainstackError(f"No run named {text} in {self.target.location}. {hint}")
