"""Lays a value of the candidate out like one of the reference's, though their numbers differ.

These are guesses. Only putting one into the reference shows that it is right.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import torch
from torch import Tensor
from torch.nn import functional

from maxparity.diagnose.op_diff.content import fibres, plain

MOST_AXES = 4
MOST_APART = 8  # results of one place that are also tried singly
MOST_PRODUCTS = 1 << 30  # in a search for the most alike fibres
SAME = 1e-6  # of a cosine
ROWS, COLUMNS = 0, 1  # fibres along the last axis, and along the tokens

Order = list[Tensor]  # for each result of a place, which of the candidate's fibres each of its is
# Takes the kind of fibre, how many each result has, and how many the candidate offers.
KnownOrder = Callable[[int, tuple[int, ...], int], Order | None]


@dataclass(frozen=True, eq=False)
class Counterpart:
    """The candidate's value at one place of the reference."""

    operations: tuple[int, ...]  # of the candidate, which it is made of
    values: list[Tensor]  # one for each result of the reference's place
    likeness: float  # the cosine
    gap: float
    is_expected: bool  # it is laid out as it is stored, or as a matched value is


def counterparts(
    own: Sequence[Tensor], found: dict[int, Tensor], tokens: int, known: KnownOrder | None
) -> list[Counterpart]:
    """Lay out the results of one place of the candidate, the most alike way first.

    With `known`, fibres are reordered too: as those of a matched value are, and by likeness.
    """
    if any(value.is_floating_point() != own[0].is_floating_point() for value in found.values()):
        return []
    wanted = torch.cat([plain(value).flatten() for value in own])

    def rated(operations: tuple[int, ...], values: list[Tensor], is_expected: bool) -> Counterpart:
        flat = torch.cat([plain(value).flatten() for value in values])
        cosine = functional.cosine_similarity(flat - flat.mean(), wanted - wanted.mean(), 0, 1e-30)
        gap = float((flat - wanted).norm())
        return Counterpart(operations, values, float(cosine), gap, is_expected)

    ways = [
        rated(operations, list(values), is_expected=order == 0)
        for operations, parts in _gatherings(own, found)
        for order, values in enumerate(zip(*map(_orders, own, parts), strict=False))
    ]
    is_found = max((way.likeness for way in ways), default=0) > 1 - SAME
    for kind in () if is_found else (ROWS, COLUMNS):
        if known and (both := Fibres.of(own, list(found.values()), tokens, kind)):
            orders = known(kind, both.counts, len(both.offered)), both.most_alike()
            ways += [rated(tuple(found), both.taken(o), o is orders[0]) for o in orders if o]
    return sorted(ways, key=lambda way: -way.likeness)


def _gatherings(
    own: Sequence[Tensor], found: dict[int, Tensor]
) -> Iterator[tuple[tuple[int, ...], list[Tensor]]]:
    """Yield one tensor of the right size for each of `own`: its like, a replica, or shards."""
    parts = list(found.values())
    if [part.numel() for part in parts] == [value.numel() for value in own]:
        yield tuple(found), parts
    elif len(own) == 1 and len(parts) <= MOST_APART:
        yield from (((at,), [part]) for at, part in found.items() if part.numel() == own[0].numel())
    is_split = len(own) == 1 < len(parts) and sum(p.numel() for p in parts) == own[0].numel()
    if is_split and len({part.shape for part in parts}) == 1:
        yield from ((tuple(found), [torch.cat(parts, axis)]) for axis in range(parts[0].ndim))


def _orders(own: Tensor, part: Tensor) -> Iterator[Tensor]:
    """Yield `part` in the shape of `own`: as it is, then with the axes of either exchanged."""
    yield part.reshape(own.shape)
    part, shape = part.squeeze(), own.squeeze().shape
    for order in list(permutations(range(part.ndim)))[1:] if part.ndim <= MOST_AXES else ():
        yield part.permute(order).reshape(own.shape)
    for order in list(permutations(range(len(shape))))[1:] if len(shape) <= MOST_AXES else ():
        moved = part.reshape([shape[axis] for axis in order])
        yield moved.movedim(tuple(range(len(order))), order).reshape(own.shape)


@dataclass(frozen=True)
class Fibres:
    """The fibres of one kind, of a place of the reference and of one of the candidate."""

    own: Sequence[Tensor]
    axes: list[int]
    offered: Tensor

    @classmethod
    def of(
        cls, own: Sequence[Tensor], parts: list[Tensor], tokens: int, kind: int
    ) -> "Fibres | None":
        if not all(value.ndim and value.is_floating_point() for value in own):
            return None
        if kind == COLUMNS and not all(tokens in value.shape[:-1] for value in own):
            return None
        axes = [value.shape.index(tokens) if kind == COLUMNS else -1 for value in own]
        length, *others = {value.shape[axis] for value, axis in zip(own, axes, strict=True)}
        offered = [
            fibres(part, part.shape.index(tokens) if kind == COLUMNS else -1)
            for part in parts
            if (tokens in part.shape if kind == COLUMNS else part.shape[-1:] == (length,))
        ]
        return cls(own, axes, torch.cat(offered)) if offered and not others else None

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(value.numel() // self.offered.shape[1] for value in self.own)

    def most_alike(self) -> Order | None:
        if self.offered.shape[1] == 1 or sum(self.counts) * self.offered.numel() > MOST_PRODUCTS:
            return None
        directions = functional.normalize(plain(self.offered)).T
        pairs = zip(self.own, self.axes, strict=True)
        return [(plain(fibres(value, axis)) @ directions).argmax(1) for value, axis in pairs]

    def taken(self, order: Order) -> list[Tensor]:
        found = []
        for value, axis, chosen in zip(self.own, self.axes, order, strict=True):
            rows = fibres(value, axis)
            rows = torch.where(rows.any(1, keepdim=True), self.offered[chosen], rows)  # or padding
            found.append(rows.reshape(value.movedim(axis, -1).shape).movedim(-1, axis))
        return found

    def exact_order(self, tolerance: float) -> Order | None:
        """Return the order if each fibre has one equal, and only one."""
        order = self.most_alike()
        if order is None or len(torch.unique(self.offered[:, :2], dim=0)) < len(self.offered):
            return None
        pairs = zip(self.taken(order), self.own, strict=True)
        return order if all((a - b).norm() <= tolerance * b.norm() for a, b in pairs) else None
