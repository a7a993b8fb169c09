"""A dump that another process can read while it is made, a probe at a time.

A Parquet file cannot be read until it is closed, so each tensor is also left in a scratch folder.
"""

import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np

from maxparity.store.tables import write_records
from maxparity.store.tensors import INDEX, Array, Dump, DumpWriter

PREVIEW = "preview"  # in the scratch folder of a dump that is to show one
OVER = "over"  # a file in it, which says that nothing more is wanted
_POLL_SECONDS = 0.02


class PreviewWriter(DumpWriter):
    def __init__(self, folder: Path, preview: Path) -> None:
        super().__init__(folder)
        self._preview, self._numbers, self._shown = preview, count(), 0

    def add(self, probe: str, tap: str, rows: Array, start: int = 0) -> None:
        super().add(probe, tap, rows, start)
        if not (file := self._preview / self.slots[-1].sha256).exists():
            file.write_bytes(np.ascontiguousarray(rows, self.slots[-1].dtype).data)

    def show(self) -> None:
        """Let readers have all that was added since the last time."""
        (draft := self._preview / "draft").mkdir()
        write_records(draft / INDEX, self.slots[self._shown :])
        draft.rename(self._preview / str(next(self._numbers)))
        self._shown = len(self.slots)


class Preview(Dump):
    def read(self, probe: str, tap: str) -> Array:
        slot = self.slot(probe, tap)
        data = (self.folder.parent / slot.sha256).read_bytes()
        return np.frombuffer(data, slot.dtype).reshape(slot.rows, slot.width)


def previews(folder: Path) -> Iterator[Preview]:
    """Wait for each probe in turn, until the dump is over."""
    number = 0
    while not (folder / OVER).exists():
        if (folder / str(number)).exists():
            yield Preview(folder / str(number))
            number += 1
        else:
            time.sleep(_POLL_SECONDS)
