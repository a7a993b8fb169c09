"""A sheet of cases: each row is a name, the config keys that differ, and what to expect."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast, get_args

from maxparity.errors import InputError
from maxparity.plan.settings.as_typed import value_of
from maxparity.plan.settings.config import Config
from maxparity.plan.settings.sheets import column_name, read_sheet
from maxparity.plan.settings.text_files import read_yaml
from maxparity.records.verdict import VerdictName
from maxparity.store.outputs import OF_A_CASE, OF_A_SHEET

MOST_CASES = 200
LONGEST_NAME = 100
_SHARED = ("out", "store", "cases", "fresh")
_RESERVED = ("logs", "store", *OF_A_CASE, *OF_A_SHEET)
_EXPECT = ("expect", "expected", "expected_verdict")
_FOR_PEOPLE = ("note", "notes", "comment", "comments", "remark", "remarks", "description")


@dataclass(frozen=True)
class SheetRow:
    settings: dict[str, Any]
    expected: VerdictName | None = None


def read_cases(path: Path) -> dict[str, SheetRow]:
    """Read CSV, TSV or a YAML list. An empty cell leaves the key as the run has it."""
    is_yaml = path.suffix.lower() in (".yaml", ".yml", ".json")
    cases: dict[str, SheetRow] = {}
    for number, (place, row) in enumerate(_listed(path) if is_yaml else _tabled(path), 1):
        cells = {key: _cell(key, value) for key, value in row.items() if key not in _FOR_PEOPLE}
        settings = {key: value for key, value in cells.items() if value not in (None, "")}
        if settings:
            name = str(settings.pop("name", f"case-{number}"))
            _check_name(place, name, cases)
            for key in settings.keys() & set(_SHARED):
                raise InputError(f"{path}: '{key}' holds for all cases. Set it in the config.")
            stated = [settings.pop(key) for key in _EXPECT if key in settings]
            cases[name] = SheetRow(settings, _expected(place, stated))
    if not 0 < len(cases) <= MOST_CASES:
        raise InputError(f"{path} holds {len(cases)} cases. Give from 1 to {MOST_CASES}.")
    return cases


def _listed(path: Path) -> list[tuple[str, dict[str, Any]]]:
    rows = read_yaml(path)
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{path} must be a list of cases, such as '- {{name: a, model: b}}'.")
    return [
        (f"{path}, case {number}", {column_name(key): value for key, value in row.items()})
        for number, row in enumerate(rows, 1)
    ]


def _tabled(path: Path) -> list[tuple[str, dict[str, Any]]]:
    rows = read_sheet(path, ["name", *Config.model_fields, *_EXPECT])
    for place, row in rows:
        if any("\n" in cell.strip() for cell in row.values() if cell.lstrip()[:1] != "{"):
            raise InputError(f"{place} has a cell of several lines. Close its double quote.")
    for place, row in rows[-1:]:
        if re.fullmatch(r"(?i)\s*((grand |sub)?totals?|sum):?\s*", next(iter(row.values()))):
            raise InputError(f"{place} looks like a row of totals. Remove it, or rename the case.")
    return rows


def _expected(place: str, stated: list[Any]) -> VerdictName | None:
    words, verdicts = set(map(column_name, stated)), get_args(VerdictName)
    if len(words) > 1 or not words.issubset(verdicts):
        raise InputError(
            f"{place} expects {' and '.join(map(repr, stated))[:LONGEST_NAME]}. Give one verdict: "
            f"{', '.join(verdicts)}."
        )
    return cast(VerdictName, words.pop()) if words else None


def _check_name(place: str, name: str, taken: Collection[str]) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name) or len(name.encode()) > LONGEST_NAME:
        raise InputError(
            f"{place}: {name[:LONGEST_NAME]!r} is no folder's name. Use at most {LONGEST_NAME} "
            "letters, digits, dots and dashes."
        )
    if name in (*taken, *_RESERVED):
        raise InputError(f"{place}: the name '{name}' is taken. Give the case another.")


def _cell(key: str, value: Any) -> Any:
    return value_of(key, value.strip()) if isinstance(value, str) else value
