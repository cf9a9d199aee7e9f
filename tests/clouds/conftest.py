import os
import shutil

import pytest


@pytest.fixture(autouse=True)
def _installers():
    missing = [name for name in ("micromamba", "unshare") if not shutil.which(name)]
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"These tests need {' and '.join(missing)}.")
