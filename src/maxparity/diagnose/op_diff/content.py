"""Finds one tape's values among another's, by content.

A tensor is taken apart into fibres: its vectors along one axis. Those along the tokens survive any
order of heads, shard or slice of a fused projection. Those along the last axis survive any order
or grouping of the tokens, as among experts. A value is held if all fibres of one axis are.
"""

import math
from collections.abc import Iterable
from functools import cache

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

PROJECTIONS = 8
HIDDEN = 1e8  # a score below minus this was masked, in whichever way


def plain(value: Tensor) -> Tensor:
    """Make floats of it, with 0 for what is masked or was never written."""
    value = value.float()
    return torch.where(value.abs() < HIDDEN, value, 0)


def axes_of(value: Tensor, tokens: int) -> list[int]:
    sizes = list(value.shape)
    along = [axis for axis, size in enumerate(sizes) if size == tokens]
    is_whole = not value.is_floating_point() or torch.equal(plain(value), plain(value).round())
    if is_whole:  # short rows of whole numbers, as in a mask, recur by chance
        return along or [sizes.index(max(sizes))]
    last = max((axis for axis, size in enumerate(sizes) if size > 1), default=0)
    return list(dict.fromkeys([*along, last, sizes.index(max(sizes))]))


def fibres(value: Tensor, axis: int) -> Tensor:
    return value.movedim(axis, -1).reshape(-1, value.shape[axis])


@cache
def _directions(length: int) -> Tensor:
    seeded = torch.Generator().manual_seed(length)
    draws = torch.randn(length, PROJECTIONS, generator=seeded, dtype=torch.float64)
    return draws / math.sqrt(PROJECTIONS)


class Content:
    """The values of one tape."""

    def __init__(self, kept: Iterable[Tensor | None], tokens: int, tolerance: float) -> None:
        self._tokens, self._tolerance = tokens, tolerance
        values = (value.reshape(value.shape or 1) for value in kept if value is not None)
        self._values = [(value, axes_of(value, tokens)) for value in values]
        self._trees: dict[int, KDTree | None] = {}

    def holds(self, value: Tensor | None) -> bool:
        if value is None:
            return False
        value = value.reshape(value.shape or 1)
        return any(self._holds(fibres(plain(value), a)) for a in axes_of(value, self._tokens))

    def _holds(self, rows: Tensor) -> bool:
        sizes = rows.norm(dim=1)
        if not sizes.any():
            return True
        if (tree := self._tree(rows.shape[1])) is None:
            return False
        # A sum that cancels is small beside its own noise.
        allowed = self._tolerance * sizes.clamp(min=float(sizes[sizes > 0].median()))[sizes > 0]
        points = rows[sizes > 0].double() @ _directions(rows.shape[1])
        gaps, _ = tree.query(points.numpy(), distance_upper_bound=float(allowed.max()))
        return bool((gaps <= allowed.numpy()).all())

    def _tree(self, length: int) -> KDTree | None:
        if length not in self._trees:
            points = [
                (fibres(plain(value), axis).double() @ _directions(length)).numpy()
                for value, axes in self._values
                for axis in axes
                if value.shape[axis] == length
            ]
            distinct = np.concatenate(points) if points else np.empty((0, PROJECTIONS))
            distinct = distinct[np.unique(distinct[:, 0], return_index=True)[1]]
            self._trees[length] = KDTree(distinct, balanced_tree=False) if points else None
        return self._trees[length]
