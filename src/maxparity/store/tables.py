"""Records as Parquet files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from maxparity.records.base import Record

R = TypeVar("R", bound=Record)

RESULT = "result.parquet"


def write_records(path: Path, records: Sequence[Record]) -> None:
    table = pa.Table.from_pylist([record.model_dump() for record in records])
    pq.write_table(table, path, compression="zstd")


def read_records(path: Path, kind: type[R]) -> list[R]:
    with pq.ParquetFile(path) as file:
        return [kind.model_validate(row) for row in file.read().to_pylist()]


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
