"""Sketches of the weights that a candidate bound: enough to recognise them, and no second copy.

A matrix is kept as eight fixed random projections of each row and of each column. From those,
a transposition, a permutation, a scale or another tensor of the checkpoint can be told.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from maxparity.store.dumps.sampling import directions
from maxparity.store.dumps.tensors import Array, Dump, DumpWriter

PROJECTIONS = 8
_ROWS, _COLUMNS, _VALUES = "rows", "columns", "values"


@dataclass(frozen=True)
class Sketch:
    rows: Array  # [rows, PROJECTIONS]; a vector is kept whole, as [1, length]
    columns: Array | None  # None for a vector, and for part of a fused matrix
    is_vector: bool = False


def sketch(weight: Array) -> Sketch:
    if weight.ndim < 2:
        return Sketch(weight.reshape(1, -1), None, is_vector=True)
    matrix = weight.reshape(len(weight), -1)
    with np.errstate(invalid="ignore", over="ignore"):
        # BLAS is quicker with the thin factor on the left.
        sides = matrix.T, matrix
        rows, columns = ((directions(len(side), PROJECTIONS).T @ side).T for side in sides)
    return Sketch(rows, columns)


def write_sketches(folder: Path, weights: Iterable[tuple[str, Array]]) -> None:
    with DumpWriter(folder) as writer:
        for name, weight in weights:
            if weight.size:
                found = sketch(weight)
                writer.add(_VALUES if found.is_vector else _ROWS, name, found.rows)
                if found.columns is not None:
                    writer.add(_COLUMNS, name, found.columns)


def read_sketches(folder: Path) -> dict[str, Sketch]:
    dump = Dump(folder)
    return {
        name: Sketch(dump.read(_VALUES, name), None, is_vector=True)
        if dump.has(_VALUES, name)
        else Sketch(dump.read(_ROWS, name), dump.read(_COLUMNS, name))
        for name in dump.taps()
    }
