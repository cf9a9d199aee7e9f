"""Finds a run's requirements in its packed code, and all that decides what they build."""

import posixpath
import re
from collections.abc import Iterator

from ..model.identity import digest
from ..model.spec import PackagesSpec
from .archive import Contents

AUTO = ("uv.lock", "requirements.txt", "pyproject.toml", "setup.py")
PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg", "uv.toml")
READ_BY_BUILDS = re.compile(
    r".*\.(c|cc|cpp|cu|cuh|h|hpp|pyx|pxd|rs)|(.*/)?(CMakeLists\.txt|meson\.build|Cargo\.(toml|lock)|MANIFEST\.in)"
    r"|(?i:(.*/)?_*(version|about)_*(\.py|\.txt)?)|(src/)?[^/]+/__init__\.py|requirements[^/]*\.txt"
)
SCM = re.compile(r"setuptools[-_]scm|hatch[-_]vcs|use_scm_version")
NESTED_FILE = re.compile(r"(?m)^\s*(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(\S+)")
PATH_IN_TEXT = re.compile(
    r"(?m)(?:^|-e|--editable|-f|--find-links|@)[\s=]*(?:file:)?(\.[^\s[;#]*|[\w.-]*/[^\s[;#]*|\S+\.whl)"
)
PATH_IN_TOML = re.compile(r"""\b(?:path|editable|directory|registry)\s*=\s*["']([^"']+)""")


def _upwards(path: str) -> Iterator[str]:
    """The folders that hold a file, from its own to the repo's root, which is ""."""
    while path:
        path = posixpath.dirname(path)
        yield path


def _within(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


def _under(contents: Contents, folder: str) -> list[str]:
    return [name for name in contents.files if not folder or name.startswith(f"{folder}/")]


def find(contents: Contents, script: str | None) -> str | None:
    """What `auto` means: the nearest such file above the script. A pyproject.toml must declare a project."""
    for path in (_within(folder, name) for folder in _upwards(script or "-") for name in AUTO):
        if contents.look_up(path) == "file" and (
            not path.endswith(".toml")
            or re.search(r"(?m)^\s*\[(project|build-system)\b", contents.text(path))
        ):
            return path
    return None


def is_readable(path: str) -> bool:
    """Whether pip or uv reads this kind of file, unlike environment.yml or poetry.lock."""
    name = posixpath.basename(path)
    return name in AUTO or not name.endswith((".toml", ".lock", ".yml", ".yaml", ".py", ".cfg", "Pipfile"))


def project_of(contents: Contents, path: str) -> str:
    """The nearest folder above a file that has a package's definition, or else the repo's root."""
    defined = (
        one for one in _upwards(path) for name in PACKAGING[:2] if _within(one, name) in contents.files
    )
    return next(defined, "")


def _definition(contents: Contents, project: str) -> str:
    return "\n".join(contents.text(_within(project, name)) for name in PACKAGING)


def version_variable(contents: Contents, project: str) -> str | None:
    """The variable that tells setuptools-scm the project's version, if the project asks it."""
    text = _definition(contents, project)
    if not SCM.search(text):
        return None
    name = re.search(
        r"""(?s)(?:\[project\]|setup\(|\[metadata\]).*?(?<![\w{-])(?<!\{ )name\s*=\s*["']?([\w.-]+)""", text
    )
    own = f"_FOR_{re.sub(r'[-_.]+', '_', name[1]).upper()}" if name else ""
    return f"SETUPTOOLS_SCM_PRETEND_VERSION{own}"


def _referred_to(contents: Contents, file: str, project: str) -> tuple[set[str], bool]:
    """The files that the requirements are made of, and whether a requirements file names the project."""
    is_definition, own = file.endswith((".toml", ".lock", ".py")), _within(project, ".")
    lists, paths = [file], set()
    for name in lists:
        text, folder = contents.text(name), posixpath.dirname(name)
        nested = dict.fromkeys(_within(folder, one) for one in NESTED_FILE.findall(text))
        lists += [one for one in nested if one not in lists]
        for path in (PATH_IN_TOML if is_definition else PATH_IN_TEXT).findall(text):
            paths.add(_within(project, path))
            if _within(project, path) != own:
                paths.add(_within(folder, path))  # as --find-links has it
    names = {*lists, *paths, *(name for path in paths - {own} for name in _under(contents, path))}
    if is_definition or own in paths:  # then its dependencies count, wherever its build reads them from
        definition = _definition(contents, project)
        names |= {_within(project, name) for name in PACKAGING}
        names |= {_within(project, name) for name in re.findall(r"[\w./-]+\.(?:txt|in)\b", definition)}
    return names, own in paths and not is_definition


def describe(
    contents: Contents, file: str, version: str, settings: tuple[tuple[str, str], ...]
) -> PackagesSpec:
    """`settings` are the run's variables for pip and uv."""
    project = project_of(contents, file)
    names, names_project = _referred_to(contents, file, project)
    has_build = _within(project, "setup.py") in contents.files or "[build-system]" in _definition(
        contents, project
    )
    project_digest = None
    if has_build or names_project:
        inside = {name: posixpath.relpath(name, project or ".") for name in _under(contents, project)}
        read = {
            name for name in inside if inside[name] in PACKAGING or READ_BY_BUILDS.fullmatch(inside[name])
        }
        packages = sorted(name for name in inside if name.endswith("/__init__.py"))
        project_digest = digest(contents.digests(read), packages, version, length=32)
    return PackagesSpec(
        file=file,
        digest=digest(file, contents.digests(names), settings, length=32),
        project=project,
        project_digest=project_digest,
    )
