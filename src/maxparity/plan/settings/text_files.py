"""Reads the text and the YAML that people write, within stated limits."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from maxparity.errors import InputError

MAX_FILE_BYTES = 1 << 20
MOST_LEVELS = 32
MOST_VALUES = 100_000  # once its aliases are written out


def read_text(path: Path) -> str:
    """Read UTF-8, UTF-16 or UTF-32."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB. Shorten it.")
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := data.decode(json.detect_encoding(data))):
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")


class _Loader(yaml.SafeLoader):  # type: ignore[misc]
    """Leaves as text what YAML would change: 007, 1.10, 1e5, 12:30 and 2025-01-31."""

    def construct_document(self, node: Any) -> Any:
        _count_values(node, 0, {})
        return super().construct_document(node)


def _count_values(node: Any, level: int, counted: dict[int, int]) -> int:
    """An alias that refers to itself is endlessly deep."""
    if level > MOST_LEVELS:
        raise RecursionError
    if id(node) not in counted:
        children = [] if isinstance(node, yaml.ScalarNode) else node.value
        if isinstance(node, yaml.MappingNode):
            _refuse_twins([key for key, _ in children if isinstance(key, yaml.ScalarNode)])
            children = [child for pair in children for child in pair]
        counted[id(node)] = 1 + sum(_count_values(child, level + 1, counted) for child in children)
    if counted[id(node)] > MOST_VALUES:
        raise OverflowError
    return counted[id(node)]


def _refuse_twins(keys: list[Any]) -> None:
    """YAML would let the later one win in silence."""
    seen = set()
    for key in (key for key in keys if key.value != "<<"):
        if key.value in seen:
            line = key.start_mark.line + 1
            raise yaml.YAMLError(f"line {line} sets '{key.value}' a second time. Remove one.")
        seen.add(key.value)


def _number_or_text(loader: _Loader, node: Any) -> Any:
    with suppress(ValueError):
        value = yaml.SafeLoader.yaml_constructors[node.tag](loader, node)
        if isinstance(value, int | float) and str(value) == node.value:
            return value
    return node.value


for _kind in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _number_or_text)


def parse_yaml(text: str, place: object) -> Any:
    """`place` names where the text is from."""
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        said = " ".join(str(error).split()).replace('in "<unicode string>",', "at")
        problem = f"is not valid YAML: {said}"
    except RecursionError:
        problem = f"nests more than {MOST_LEVELS} levels, or an alias holds itself. Flatten it."
    except OverflowError:
        problem = f"holds more than {MOST_VALUES:,} values, its aliases included. Shorten it."
    raise InputError(f"{place} {problem}")


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), path)
