"""Installs the tools that check what the program asks of AWS and Google Cloud, into the bed's cache."""

import os
from pathlib import Path

from .programs import CACHE, building, conda, is_cached, run

TOFU, AWS_PROVIDER, GOOGLE_PROVIDER = "1.11.5", "6.46.0", "7.33.0"
IAM_PACKAGES = {  # the simulator, and what it depends on
    "iam-simulate": "0.1.173",
    "iam-data": "0.21.202609261",
    "iam-policy": "0.1.109",
    "iam-utils": "0.1.82",
}


def terraform() -> Path:
    """An environment with `bin/tofu`, and with the AWS and Google providers in `plugins`."""
    return conda(
        f"opentofu-{TOFU}-aws-{AWS_PROVIDER}-google-{GOOGLE_PROVIDER}",
        f"opentofu={TOFU}",
        f"terraform-provider-aws={AWS_PROVIDER}",
        f"terraform-provider-google={GOOGLE_PROVIDER}",
    )


def node() -> Path:
    return conda("nodejs-22", "nodejs=22") / "bin" / "node"


def iam_simulator() -> Path:
    """A folder for NODE_PATH. The simulator is AGPL: tests run it, and nothing of it is shipped."""
    folder, programs = CACHE / "-".join(["iam-simulate", *IAM_PACKAGES.values()]), node().parent
    if not is_cached(folder):
        with building(folder):
            run(
                programs / "npm",
                "install",
                f"--prefix={folder}",
                "--ignore-scripts",
                "--no-audit",
                "--no-fund",
                "--no-update-notifier",
                *(f"@cloud-copilot/{name}@{version}" for name, version in IAM_PACKAGES.items()),
                PATH=f"{programs}{os.pathsep}{os.environ['PATH']}",
            )
    return folder / "node_modules"
