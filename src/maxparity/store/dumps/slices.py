"""Slices: the two rows from which a finding's figure can be recomputed."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from maxparity.records.base import Record
from maxparity.store.dumps.tensors import Array
from maxparity.store.tables import read_records, write_records

SLICES = "slices.parquet"


class Slice(Record):
    candidate: bytes  # little-endian float32
    reference: bytes  # little-endian float64

    @classmethod
    def of(cls, candidate: Array, reference: Array) -> "Slice":
        return cls(
            candidate=candidate.astype("<f4").tobytes(), reference=reference.astype("<f8").tobytes()
        )

    @property
    def name(self) -> str:
        return hashlib.sha256(self.candidate + self.reference).hexdigest()[:16]

    @property
    def rows(self) -> tuple[Array, Array]:
        """Return both as [1, width]."""
        return (
            np.frombuffer(self.candidate, "<f4")[None],
            np.frombuffer(self.reference, "<f8")[None],
        )


def write_slices(folder: Path, slices: Iterable[Slice]) -> None:
    write_records(folder / SLICES, list({piece.name: piece for piece in slices}.values()))


def read_slices(folder: Path) -> dict[str, Slice]:
    found = read_records(folder / SLICES, Slice) if (folder / SLICES).exists() else []
    return {piece.name: piece for piece in found}
