"""Reads a table as spreadsheets save it: any usual separator, with titles and empty rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from maxparity.errors import InputError
from maxparity.plan.settings.text_files import read_text

MOST_TITLE_LINES = 20
Row = tuple[str, dict[str, str]]  # where it is, and each column's cell


def column_name(cell: object) -> str:
    return re.sub(r"[\s-]+", "_", str(cell).strip().lower())


def read_sheet(path: Path, known: Collection[str]) -> list[Row]:
    """The header is the first of the lines that name the most of the `known` columns."""
    lines = io.StringIO(read_text(path)).readlines()
    start, separator = _find_header(path, lines, known)
    (_, header), *rows = _records(path, lines, start, separator)
    columns = list(map(column_name, header))
    for name in (name for name, count in Counter(columns).items() if name and count > 1):
        raise InputError(f"{path} has two columns named '{name}'. Remove one.")
    found = []
    for place, cells in rows:
        named = {name: cell for name, cell in zip(columns, cells, strict=False) if name}
        if sum(map(_is_filled, cells)) > sum(map(_is_filled, named.values())):
            raise InputError(
                f"{place} has a value under no column's name. Name the column, or put double "
                f"quotes around a value that holds {separator!r}."
            )
        if list(map(column_name, cells)) != columns:  # joined files repeat their header
            found.append((place, named))
    return found


def _is_filled(cell: str) -> bool:
    return bool(cell.strip())


def _find_header(path: Path, lines: list[str], known: Collection[str]) -> tuple[int, str]:
    def named(at: int, separator: str) -> int:
        cells = lines[at].split(separator)
        return len({column_name(cell.strip().strip('"')) for cell in cells}.intersection(known))

    filled = [at for at, line in enumerate(lines) if line.strip()][: MOST_TITLE_LINES + 1]
    # A header of one column has no separator, and then the file's suffix says which is meant.
    separators = "\t,;|" if path.suffix.lower() == ".tsv" else ",\t;|"
    tried = [(at, separator) for at in filled for separator in separators]
    best = max(tried, key=lambda pair: named(*pair), default=None)
    if best is None or not named(*best):
        examples = " or ".join(f"'{name}'" for name in list(known)[:2])
        raise InputError(f"{path} has no header. Begin it with its columns, such as {examples}.")
    return best


def _records(
    path: Path, lines: list[str], start: int, separator: str
) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            if any(map(_is_filled, cells)):
                yield f"{path}, line {line}", cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        remedy = "Close each double quote, and write one inside a cell twice."
        if "limit" in str(error):
            remedy = f"A cell holds at most {csv.field_size_limit():,} characters. Shorten it."
        raise InputError(f"{path}, line {line} cannot be read: {error}. {remedy}") from None
