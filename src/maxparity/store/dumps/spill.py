"""Holds arrays between two passes, on disk once they outgrow a budget."""

import tempfile
from pathlib import Path
from typing import IO

import numpy as np

from maxparity.store.dumps.tensors import Array

BUDGET_BYTES = 256 << 20


class Spill:
    def __init__(self, folder: Path | None) -> None:
        self._folder, self._bytes = folder, 0
        self._held: dict[str, Array | int] = {}
        self._file: IO[bytes] | None = None

    def put(self, name: str, array: Array) -> None:
        self._bytes += array.nbytes
        if self._bytes <= BUDGET_BYTES:
            self._held[name] = array
            return
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._held[name] = self._file.seek(0, 2)
        np.save(self._file, array)

    def pop(self, name: str) -> Array:
        held = self._held.pop(name)
        if not isinstance(held, int):
            return held
        assert self._file is not None
        self._file.seek(held)
        array: Array = np.load(self._file)
        return array

    def close(self) -> None:
        if self._file:
            self._file.close()
