"""Runs OpenTofu with a real provider, in a scratch folder."""

import json
import os
import shutil
import subprocess

from testbed import validators

NO_NETWORK = ("unshare", "--map-root-user", "--net")


class Tofu:
    def __init__(self, folder, provider, wrapper=NO_NETWORK):
        self.folder, self._provider, self._wrapper = folder, provider, wrapper
        skipped = shutil.ignore_patterns("schema.json")
        shutil.copytree(validators.terraform_provider(provider), folder, symlinks=True, ignore=skipped)

    def __call__(self, *args):
        done = subprocess.run(
            [*self._wrapper, validators.tofu() / "bin" / "tofu", *args],
            cwd=self.folder,
            env=os.environ | {"CHECKPOINT_DISABLE": "1", "TF_CLI_ARGS": "-no-color"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise AssertionError(f"tofu {args[0]} failed:\n{done.stdout[-3000:]}{done.stderr}")
        return done.stdout

    def write(self, settings, resources, module=None):
        """A stack's provider settings and resources. Several stacks can be side by side, as modules."""
        folder = self.folder / module if module else self.folder
        if module:
            folder.mkdir()
            shutil.copy(self.folder / "providers.tf.json", folder)
            call = {"module": {module: {"source": f"./{module}"}}}
            (self.folder / f"{module}.tf.json").write_text(json.dumps(call))
        stack = {"provider": {self._provider: settings}, "resource": resources}
        (folder / "main.tf.json").write_text(json.dumps(stack, indent=1))
