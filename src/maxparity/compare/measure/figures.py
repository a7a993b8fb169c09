"""Figures that come with the rows behind them."""

from maxparity.compare.measure.metrics import relative_error
from maxparity.records.verdict import Figure
from maxparity.store.dumps.slices import Slice
from maxparity.store.dumps.tensors import Array


def error_of(piece: Slice) -> float:
    return float(relative_error(*piece.rows)[0])


class Figures:
    """Makes figures, and keeps their slices for the stage to store."""

    def __init__(self) -> None:
        self.slices: list[Slice] = []

    def add(self, name: str, candidate: Array, reference: Array) -> Figure:
        piece = Slice.of(candidate, reference)
        self.slices.append(piece)
        return Figure(name=name, value=error_of(piece), slice=piece.name)
