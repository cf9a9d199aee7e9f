"""Packs the runner into the one file that travels with a run, so that upgrades never touch it."""

import io
import zipfile
from functools import cache
from pathlib import Path

from . import runner

MAIN = "import sys\nfrom runner.main import main\nsys.exit(main())\n"


@cache
def runner_zip() -> bytes:
    sources = {f"runner/{path.name}": path.read_text() for path in Path(runner.__file__).parent.glob("*.py")}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in sorted({**sources, "__main__.py": MAIN}.items()):
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
