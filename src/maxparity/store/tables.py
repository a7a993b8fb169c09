"""Records as Parquet files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from maxparity.records.base import FORMAT, Record
from maxparity.store import migrations

R = TypeVar("R", bound=Record)

RESULT = "result.parquet"
_FORMAT_KEY = b"maxparity_format"


def write_records(path: Path, records: Sequence[Record]) -> None:
    table = pa.Table.from_pylist([record.model_dump() for record in records])
    stamped = table.replace_schema_metadata({_FORMAT_KEY: str(FORMAT)})
    pq.write_table(stamped, path, compression="zstd")


def read_records(path: Path, kind: type[R]) -> list[R]:
    with pq.ParquetFile(path) as file:
        table = file.read()
    stored_format = int((table.schema.metadata or {}).get(_FORMAT_KEY, migrations.FIRST_FORMAT))
    return [migrations.load(kind, row, stored_format) for row in table.to_pylist()]


def write_columns(path: Path, name: str, parts: Mapping[str, Mapping[str, NDArray[Any]]]) -> None:
    """Stack groups of equal columns, with each group's label in the column `name`."""
    tables = [
        pa.table({name: pa.repeat(label, len(next(iter(columns.values())))), **columns})
        for label, columns in parts.items()
        if columns
    ]
    pq.write_table(pa.concat_tables(tables) if tables else pa.table({}), path, compression="zstd")


def write_result(folder: Path, result: Record) -> None:
    """Write the one record that sums up a stage."""
    write_records(folder / RESULT, [result])


def read_result(folder: Path, kind: type[R]) -> R:
    return read_records(folder / RESULT, kind)[0]
