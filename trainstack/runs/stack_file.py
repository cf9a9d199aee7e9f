"""Changes a stack through the Pulumi CLI, which keeps the file's comments and secrets."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..config import sources
from ..errors import TrainstackError
from ..project import Project

NO_PULUMI = (
    "The Pulumi CLI is not on PATH. Source .trainstack/env, or see https://www.pulumi.com/docs/install/"
)


@dataclass(frozen=True)
class StackFile:
    project: Project
    stack: str

    def _command(self, *args: str) -> list[str]:
        if not shutil.which("pulumi"):
            raise TrainstackError(NO_PULUMI)
        return ["pulumi", *args]

    def pulumi(self, *args: str) -> str:
        command = self._command("--non-interactive", *args)
        done = subprocess.run(command, cwd=self.project.root, capture_output=True, text=True)
        if done.returncode:
            raise TrainstackError(f"`pulumi {' '.join(args[:2])}` failed: {done.stderr.strip()}")
        return done.stdout

    def keys(self) -> list[str]:
        """As they stand in the file, flat or at the top of a nest."""
        return list(sources.from_file(self.project.stack_file(self.stack), self.project.name))

    def set(self, values: Mapping[str, str]) -> None:
        pairs = (f"--plaintext={key}={value}" for key, value in values.items())
        self.pulumi("config", "set-all", f"--stack={self.stack}", *pairs)

    def remove(self, keys: Sequence[str], *flags: str) -> None:
        if keys:
            self.pulumi("config", "rm-all", f"--stack={self.stack}", *flags, *keys)

    def up(self, env: Mapping[str, str]) -> bool:
        """The program makes all its checks before it changes anything, so no preview is needed."""
        command = self._command(
            "up", "--yes", "--skip-preview", "--suppress-outputs", f"--stack={self.stack}"
        )
        with subprocess.Popen(command, cwd=self.project.root, env={**os.environ, **env}, stdout=2) as process:
            while True:
                try:
                    return process.wait() == 0
                except KeyboardInterrupt:  # Pulumi got it too, and needs time to save its state
                    continue
