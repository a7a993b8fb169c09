"""Dumps: tensors in Parquet, one row a token and one row group a tensor.

A tap is named `<module>:in` or `<module>:out`; the model's output is `logits`. Taps with equal
content share a row group, since one module's output is usually the next one's input.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from maxparity.errors import InputError, did_you_mean
from maxparity.records.base import Record
from maxparity.store.tables import read_records, write_records

Array = NDArray[Any]

INDEX = "index.parquet"
LOGITS = "logits"


class Slot(Record):
    """Where one tap of one probe is stored."""

    probe: str
    tap: str
    file: str
    row_group: int
    dtype: str
    start: int  # position of the first row; above 0 if only the last tokens were computed
    rows: int
    width: int
    sha256: str


class DumpWriter:
    """Streams tensors to a folder. The index keeps the order in which they were added."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._writers: dict[str, pq.ParquetWriter] = {}
        self._groups: dict[str, int] = {}
        self._stored: dict[tuple[str, int, str], int] = {}
        self._slots: list[Slot] = []

    def add(self, probe: str, tap: str, rows: Array, start: int = 0) -> None:
        """Store `rows`, shaped [tokens, width], as float32 or, for integers, int64."""
        rows = np.ascontiguousarray(rows, dtype="<i8" if rows.dtype.kind in "iub" else "<f4")
        count, width = rows.shape
        file = f"{rows.dtype.name}-{width}.parquet"
        digest = hashlib.sha256(rows.data).hexdigest()
        if (file, start, digest) not in self._stored:
            self._stored[file, start, digest] = self._append(file, rows, start)
        self._slots.append(
            Slot(
                probe=probe,
                tap=tap,
                file=file,
                row_group=self._stored[file, start, digest],
                dtype=rows.dtype.name,
                start=start,
                rows=count,
                width=width,
                sha256=digest,
            )
        )

    def _append(self, file: str, rows: Array, start: int) -> int:
        # Fixed-size binary reads ten times faster than a fixed-size list of floats.
        kind = pa.binary(rows.shape[1] * rows.itemsize)
        vectors = pa.Array.from_buffers(kind, len(rows), [None, pa.py_buffer(rows)])
        positions = np.arange(start, start + len(rows), dtype=np.int32)
        table = pa.table({"position": positions, "vector": vectors})
        if file not in self._writers:
            self._writers[file] = pq.ParquetWriter(
                self._folder / file,
                table.schema,
                compression="none",
                use_dictionary=False,
                write_statistics=False,
            )
        self._writers[file].write_table(table, row_group_size=len(rows))
        self._groups[file] = self._groups.get(file, -1) + 1
        return self._groups[file]

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        for writer in self._writers.values():
            writer.close()
        if error is None:
            write_records(self._folder / INDEX, self._slots)


class Dump:
    """Reads a folder that `DumpWriter` wrote."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        if not (self.folder / INDEX).is_file():
            raise InputError(f"{folder} is not a dump: it has no {INDEX}.")
        self._slots = {(s.probe, s.tap): s for s in read_records(self.folder / INDEX, Slot)}
        self._files: dict[str, pq.ParquetFile] = {}

    @property
    def probes(self) -> list[str]:
        return _unique(probe for probe, _ in self._slots)

    def taps(self, probe: str | None = None) -> list[str]:
        """List the taps of one probe, or of any, in the order in which they were recorded."""
        return _unique(tap for owner, tap in self._slots if probe in (None, owner))

    def has(self, probe: str, tap: str) -> bool:
        return (probe, tap) in self._slots

    def slot(self, probe: str, tap: str) -> Slot:
        if self.has(probe, tap):
            return self._slots[probe, tap]
        if probe not in self.probes:
            raise InputError(f"The dump has no probe '{probe}'. It has: {', '.join(self.probes)}.")
        raise InputError(f"The dump has no tap '{tap}'.{did_you_mean(tap, self.taps(probe))}")

    def read(self, probe: str, tap: str) -> Array:
        """Return a read-only array shaped [tokens, width]."""
        slot = self.slot(probe, tap)
        if slot.file not in self._files:
            self._files[slot.file] = pq.ParquetFile(self.folder / slot.file, memory_map=True)
        group = self._files[slot.file].read_row_group(slot.row_group, ["vector"], use_threads=False)
        column = group.column(0)
        vectors = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        flat = np.frombuffer(vectors.buffers()[1], slot.dtype, count=slot.rows * slot.width)
        flat.flags.writeable = False
        return flat.reshape(slot.rows, slot.width)


def _unique(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
