"""Dumps: tensors in Parquet, one row a token, in row groups of a few megabytes.

A tap is named `<module>:in` or `<module>:out`; the model's output is `logits`. Taps with equal
content share their row groups, since one module's output is usually the next one's input.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from threading import local
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from maxparity.errors import InputError, did_you_mean
from maxparity.records.base import Record
from maxparity.store.tables import read_records, write_records

Array = NDArray[Any]

INDEX = "index.parquet"
ASIDE = "+"  # starts the name of what a dump holds beside its probes
GROUP_BYTES = 4 << 20


class Sliced(Protocol):
    """A [tokens, width] tensor, which may still be on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> Array: ...


class Slot(Record):
    """Where one tap of one probe is stored."""

    probe: str
    tap: str
    file: str
    row_group: int  # the first
    group_rows: int  # in each of its row groups but the last
    dtype: str
    start: int  # position of the first row; above 0 if only the last tokens were computed
    rows: int
    width: int
    sha256: str


class DumpWriter:
    """Streams tensors to a folder. The index keeps the order in which they were added."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._writers: dict[str, pq.ParquetWriter] = {}
        self._groups: dict[str, int] = {}
        self._stored: dict[tuple[str, int, str], int] = {}
        self.slots: list[Slot] = []

    def add(self, probe: str, tap: str, rows: Array, start: int = 0) -> None:
        """Store `rows`, shaped [tokens, width], as float32 or, for integers, int64."""
        rows = np.ascontiguousarray(rows, dtype="<i8" if rows.dtype.kind in "iub" else "<f4")
        count, width = rows.shape
        file = f"{rows.dtype.name}-{width}.parquet"
        digest = hashlib.sha256(rows.data).hexdigest()
        if (file, start, digest) not in self._stored:
            self._stored[file, start, digest] = self._append(file, rows, start)
        self.slots.append(
            Slot(
                probe=probe,
                tap=tap,
                file=file,
                row_group=self._stored[file, start, digest],
                group_rows=_group_rows(rows),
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
        schema = pa.schema([("position", pa.int32(), False), ("vector", kind, False)])
        table = pa.table([positions, vectors], schema=schema)
        if file not in self._writers:
            self._writers[file] = pq.ParquetWriter(
                self.folder / file,
                table.schema,
                compression="none",
                use_dictionary=False,
                write_statistics=False,
            )
        self._writers[file].write_table(table, row_group_size=_group_rows(rows))
        first = self._groups.get(file, 0)
        self._groups[file] = first - (-len(rows) // _group_rows(rows))
        return first

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        for writer in self._writers.values():
            writer.close()
        if error is None:  # the index makes the dump readable
            write_records(self.folder / INDEX, self.slots)


class Dump:
    """Reads a folder that `DumpWriter` wrote."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        if not (self.folder / INDEX).is_file():
            raise InputError(f"{folder} is not a dump: it has no {INDEX}.")
        self._slots = {(s.probe, s.tap): s for s in read_records(self.folder / INDEX, Slot)}
        self._files: dict[str, _File] = {}
        self._held: Rows | None = None
        self.probes = _unique(probe for probe, _ in self._slots if not probe.startswith(ASIDE))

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

    def row(self, probe: str, tap: str, position: int) -> Array | None:
        """Return one token's vector, or None if it was not stored."""
        slot = self._slots.get((probe, tap))
        if slot is None or not 0 <= position - slot.start < slot.rows:
            return None
        if self._held is None or self._held.slot is not slot:
            self._held = self.rows(probe, tap)
        return np.array(self._held[position - slot.start : position - slot.start + 1][0])

    def read(self, probe: str, tap: str) -> Array:
        """Return a read-only array shaped [tokens, width]."""
        rows = self.rows(probe, tap)[:]
        rows.flags.writeable = False
        return rows

    def rows(self, probe: str, tap: str) -> "Rows":
        slot = self.slot(probe, tap)
        if Path(slot.file).name != slot.file:
            raise InputError(f"The index of {self.folder} names a file outside it.")
        if slot.file not in self._files:
            self._files[slot.file] = _File(self.folder / slot.file)
        return Rows(self._files[slot.file], slot)


class _File:
    """Is read and not mapped: that is as quick, and its pages do not count as our memory."""

    def __init__(self, path: Path) -> None:
        self._path, self._metadata = path, pq.read_metadata(path)
        self._own = local()  # pyarrow's reader crashes when threads share it

    def read_vectors(self, group: int) -> Any:
        own = self._own
        if not hasattr(own, "file"):  # reading ahead would pass each group through another thread
            own.file = pq.ParquetFile(self._path, metadata=self._metadata, pre_buffer=False)
        column = own.file.reader.read_row_group(group, [1], False).column(0)
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


class Rows:
    """A stored tensor that is read by slices of rows. It holds one row group at a time."""

    def __init__(self, file: _File, slot: Slot) -> None:
        self._file, self.slot = file, slot
        self.shape, self.dtype = (slot.rows, slot.width), np.dtype(slot.dtype)
        self._held: tuple[int, Array] | None = None

    def __len__(self) -> int:
        return self.slot.rows

    def __getitem__(self, wanted: slice) -> Array:
        first, end, _ = wanted.indices(len(self))
        size = self.slot.group_rows
        parts = [
            self._group(group)[max(first - group * size, 0) : end - group * size]
            for group in range(first // size, -(-end // size))
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _group(self, index: int) -> Array:
        if self._held is None or self._held[0] != index:
            vectors = self._file.read_vectors(self.slot.row_group + index)
            flat = np.frombuffer(vectors.buffers()[1], self.dtype, len(vectors) * self.slot.width)
            self._held = index, flat.reshape(-1, self.slot.width)
        return self._held[1]


def _group_rows(rows: Array) -> int:
    return max(GROUP_BYTES // (rows.shape[1] * rows.itemsize), 1)


def _unique(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
