"""Packs the runner into the one file that travels with a run, so that upgrades never touch it."""

import importlib.util
import io
import marshal
import zipfile
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path

from . import runner

MAIN = b"import sys\nfrom runner.main import main\nsys.exit(main())\n"
UNCHECKED = (1).to_bytes(4, "little") + bytes(8)  # a .pyc header's flags and hash, as in PEP 552


def _bytecode(source: Path) -> bytes:
    code = SourceFileLoader(source.stem, str(source)).get_code(source.stem)
    return importlib.util.MAGIC_NUMBER + UNCHECKED + marshal.dumps(code)


@cache
def runner_zip(compiled: bool = False) -> bytes:
    """Python caches nothing from a zip file, so one for this same Python is better `compiled`."""
    sources = sorted(Path(runner.__file__).parent.glob("*.py"))
    members = {"__main__.py": MAIN} | {f"runner/{path.name}": path.read_bytes() for path in sources}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, 0 if compiled else zipfile.ZIP_DEFLATED)
        for path in sources if compiled else ():
            archive.writestr(zipfile.ZipInfo(f"runner/{path.name}c"), _bytecode(path))
    return buffer.getvalue()
