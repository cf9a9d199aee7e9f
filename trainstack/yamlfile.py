"""Reads a YAML file with every value kept as the text that was typed."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from .errors import ConfigError, Problem

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
KEPT_TAGS = ("tag:yaml.org,2002:merge", "tag:yaml.org,2002:null")


class _TextLoader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [rule for rule in rules if rule[0] in KEPT_TAGS]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    depth = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it is nested more than {MAX_DEPTH} deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen: dict[str, object] = {}
        for key, value in node.value:
            if isinstance(key.value, str) and seen.setdefault(key.value, value.value) != value.value:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} gives {key.value} a second value")
        return super().construct_mapping(node, deep)


def load(path: Path) -> dict[str, Any]:
    def refuse(what: str, fix: str) -> ConfigError:
        return ConfigError(Problem(str(path), None, what, fix))

    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise refuse("larger than 1 MiB", "move bulky settings into a file in the repo.")
        content = yaml.load(data, _TextLoader)
    except OSError as error:
        raise refuse(f"cannot be read: {error.strerror}", "check the file's permissions.") from None
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a secret
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise refuse(f"not valid YAML at line {line}: {error.problem}", "correct that line.") from None
    except yaml.YAMLError as error:
        raise refuse(" ".join(str(error).split()), "correct it, and save it as UTF-8.") from None
    if content is not None and not isinstance(content, dict):
        raise refuse("not a mapping", "write one `key: value` per line.")
    return {str(key): value for key, value in (content or {}).items()}
