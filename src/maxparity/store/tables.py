"""Records as Parquet files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic_core import from_json, to_json

from maxparity.records.base import FORMAT, Record
from maxparity.store import migrations

R = TypeVar("R", bound=Record)

RESULT = "result.parquet"
_FORMAT_KEY = b"maxparity_format"


def write_records(path: Path, records: Sequence[Record]) -> None:
    """Write a row for each. They must all have one shape."""
    _write(path, pa.Table.from_pylist([record.model_dump() for record in records]))


def read_records(path: Path, kind: type[R]) -> list[R]:
    table = _read(path)
    stored_format = int((table.schema.metadata or {}).get(_FORMAT_KEY, migrations.FIRST_FORMAT))
    return [migrations.load(kind, row, stored_format) for row in _rows(table)]


def write_result(folder: Path, result: Record, name: str = RESULT) -> None:
    """Write the one record that sums up a stage.

    Its lists may mix kinds of evidence, which no Parquet type describes, so they are JSON columns.
    """
    columns = {
        field: _as_json(value) if isinstance(value, list | tuple | dict) else [value]
        for field, value in result.model_dump().items()
    }
    _write(folder / name, pa.table(columns))


def read_result(folder: Path, kind: type[R], name: str = RESULT) -> R:
    return read_records(folder / name, kind)[0]


def read_rows(path: Path) -> list[dict[str, Any]]:
    """Return the fields of each record as they were written."""
    return _rows(_read(path))


def write_columns(path: Path, name: str, parts: Mapping[str, Mapping[str, NDArray[Any]]]) -> None:
    """Stack groups of equal columns, with each group's label in the column `name`."""
    tables = [
        pa.table({name: pa.repeat(label, len(next(iter(columns.values())))), **columns})
        for label, columns in parts.items()
        if columns
    ]
    _write(path, pa.concat_tables(tables) if tables else pa.table({}))


def _write(path: Path, table: pa.Table) -> None:
    stamped = table.replace_schema_metadata({_FORMAT_KEY: str(FORMAT)})
    pq.write_table(stamped, path, compression="zstd")


def _read(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read()


def _as_json(value: object) -> pa.Array:
    return pa.array([to_json(value).decode()], pa.json_())


def _rows(table: pa.Table) -> list[dict[str, Any]]:
    nested = [column.name for column in table.schema if column.type == pa.json_()]
    return [row | {name: from_json(row[name]) for name in nested} for row in table.to_pylist()]
