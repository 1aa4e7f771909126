"""Naming the line of a mistake in a config that was edited by hand."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from palm_lightning.errors import InputError

_FIXES = {
    r"'\t'": "Indent with spaces, not a tab.",
    "double-quoted": "Put a path with backslashes in single quotes.",
}
_LISTS = ("subjects", "devices")  # where 1,2 means two things


def require_well_formed(path: Path) -> None:
    """Also refuses what YAML would quietly read as something else."""
    if not isinstance(root := _parsed(path), MappingNode):
        raise InputError(f"{path} holds no settings. Begin with a copy of a shipped config.")
    for mapping in _mappings(root):
        seen = set()
        for key, value in mapping.value:
            name, text = str(key.value), value.value if isinstance(value, ScalarNode) else None
            split_by_comma = mapping.flow_style and name[:1].isdigit() and text == ""
            if split_by_comma or (text and re.fullmatch(r"-?\d+,\d+([eE]-?\d+)?", text) and not name.endswith(_LISTS)):
                raise _fault(path, key.start_mark, "Write numbers with a decimal point, such as 0.2 and not 0,2.")
            if name in seen:
                raise _fault(path, key.start_mark, f"{name} appears twice, and the first would be ignored. Merge them.")
            seen.add(name)


def place_of(option: str, paths: list[Path]) -> str | None:
    """Where the configs set an option of this name, if they do so once."""
    places = [
        _place(path, key.start_mark)
        for path in paths
        for mapping in _mappings(_parsed(path))
        for key, _ in mapping.value
        if key.value == option
    ]
    return places[0] if len(places) == 1 else None


def _parsed(path: Path) -> Node | None:
    try:
        text = path.read_text(encoding="utf-8-sig")
        first = list(islice(yaml.scan(text), 2))[1]  # after the stream's start
        if type(first) is yaml.ScalarToken:
            raise _fault(path, first.start_mark, "This is not a setting. Begin a title with #.")
        return yaml.compose(text, yaml.SafeLoader)
    except (UnicodeDecodeError, yaml.reader.ReaderError) as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(filter(None, (error.context, error.problem)))
        fixes = [fix for sign, fix in _FIXES.items() if sign in cause]
        raise _fault(path, error.problem_mark, " ".join([f"Not YAML ({cause}).", *fixes])) from error


def _mappings(root: Node | None) -> Iterator[MappingNode]:
    waiting, visited = [root], set()
    while waiting:
        if (node := waiting.pop()) in visited:  # an alias
            continue
        visited.add(node)
        if isinstance(node, MappingNode):
            yield node
            waiting += [value for _, value in node.value]
        elif isinstance(node, SequenceNode):
            waiting += node.value


def _place(path: Path, mark: Any) -> str:
    return f"{path}, line {mark.line + 1}" if mark else str(path)


def _fault(path: Path, mark: Any, cause: str) -> InputError:
    return InputError(f"{_place(path, mark)}: {cause}")
