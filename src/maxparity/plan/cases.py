"""A sheet of cases: each row is a name and the config keys that differ."""

import csv
import io
import re
from pathlib import Path
from typing import Any

from maxparity.errors import InputError
from maxparity.plan.prompts import read_text
from maxparity.plan.typed import read_yaml, value_of

MOST_CASES = 200
_SHARED = ("out", "store", "cases", "fresh")
_RESERVED = ("logs", "store")


def read_cases(path: Path) -> dict[str, dict[str, Any]]:
    """Read CSV, TSV or a YAML list. An empty cell leaves the key as the run has it."""
    cases: dict[str, dict[str, Any]] = {}
    for number, row in enumerate(_rows(path), 1):
        if not isinstance(row, dict) or None in row:
            raise InputError(f"{path}, case {number}: expected a value for each column. Check it.")
        named = {str(key).strip().lower(): value for key, value in row.items()}
        cells = {key: _cell(key, value) for key, value in named.items()}
        settings = {key: value for key, value in cells.items() if value not in (None, "")}
        if not settings:
            continue
        name = str(settings.pop("name", f"case-{number}"))
        if not re.fullmatch(r"\w[\w.-]*", name) or name in (*cases, *_RESERVED):
            raise InputError(
                f"{path}, case {number}: the name '{name}' is taken, or is no folder's name. "
                "Use letters, digits, dots and dashes."
            )
        for key in settings.keys() & set(_SHARED):
            raise InputError(f"{path}: '{key}' holds for all cases. Set it in the config.")
        cases[name] = settings
    if not 0 < len(cases) <= MOST_CASES:
        raise InputError(f"{path} holds {len(cases)} cases. Give from 1 to {MOST_CASES}.")
    return cases


def _rows(path: Path) -> list[Any]:
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        rows = read_yaml(path)
        return rows if isinstance(rows, list) else [None]
    text = read_text(path).lstrip("\n")
    delimiter = max(",\t;", key=text.partition("\n")[0].count)
    return list(csv.DictReader(io.StringIO(text), delimiter=delimiter))


def _cell(key: str, value: Any) -> Any:
    return value_of(key, value.strip()) if isinstance(value, str) else value
