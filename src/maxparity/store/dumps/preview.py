"""A dump that another process can read while it is made, a probe at a time.

A Parquet file cannot be read until it is closed, so the tensors are also left, end to end, in one
file of a scratch folder. A slot's `row_group` is its first byte there.
"""

import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np

from maxparity.store.dumps.tensors import INDEX, Array, Dump, DumpWriter, Slot
from maxparity.store.tables import write_records

PREVIEW = "preview"  # in the scratch folder of a dump that is to show one
OVER = "over"  # a file in it, which says that nothing more will come
_VALUES = "values"
_POLL_SECONDS = 0.02


class PreviewWriter(DumpWriter):
    def __init__(self, folder: Path, preview: Path) -> None:
        super().__init__(folder)
        self._preview, self._numbers = preview, count()
        self._offsets: dict[str, int] = {}  # by digest
        self._unshown: list[Slot] = []

    def add(self, probe: str, tap: str, rows: Array, start: int = 0) -> None:
        super().add(probe, tap, rows, start)
        if (slot := self.slots[-1]).sha256 not in self._offsets:
            with (self._preview / _VALUES).open("ab") as file:
                self._offsets[slot.sha256] = file.tell()
                file.write(np.ascontiguousarray(rows, slot.dtype).data)
        self._unshown.append(slot.model_copy(update={"row_group": self._offsets[slot.sha256]}))

    def show(self) -> None:
        """Let readers have all that was added since the last time."""
        (draft := self._preview / "draft").mkdir()
        write_records(draft / INDEX, self._unshown)
        draft.rename(self._preview / str(next(self._numbers)))
        self._unshown = []


class Preview(Dump):
    def read(self, probe: str, tap: str) -> Array:
        slot, file = self.slot(probe, tap), self.folder.parent / _VALUES
        flat = np.fromfile(file, slot.dtype, slot.rows * slot.width, offset=slot.row_group)
        return flat.reshape(slot.rows, slot.width)


def previews(folder: Path, number: int = 0) -> Iterator[Preview]:
    """Wait for each probe in turn from that one on, until the dump is over."""
    while True:
        is_over = (folder / OVER).exists()
        if (folder / str(number)).exists():
            yield Preview(folder / str(number))
            number += 1
        elif is_over:
            return
        else:
            time.sleep(_POLL_SECONDS)
