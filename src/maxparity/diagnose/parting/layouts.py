"""Lays a value of the candidate out like one of the reference's, though their numbers differ.

These are guesses. Only putting one into the reference shows that it is right.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import torch
from torch import Tensor
from torch.nn import functional

from maxparity.diagnose.parting.content import axes_of, fibres, plain

MOST_AXES = 4
MOST_APART = 8  # results of one place that are also tried singly
MOST_PRODUCTS = 1 << 30  # in a search for the most alike fibres
SAME = 1e-6  # of a cosine


@dataclass(frozen=True, eq=False)
class Counterpart:
    """The candidate's value at one place of the reference."""

    operations: tuple[int, ...]  # of the candidate, which it is made of
    values: list[Tensor]  # one for each result of the reference's place
    likeness: float  # the cosine
    gap: float
    is_as_stored: bool  # no axis was moved


def counterparts(
    own: Sequence[Tensor], found: dict[int, Tensor], tokens: int, by_fibres: bool
) -> list[Counterpart]:
    """Lay out the results of one place of the candidate, the most alike way first."""
    if any(value.is_floating_point() != own[0].is_floating_point() for value in found.values()):
        return []
    wanted = torch.cat([plain(value).flatten() for value in own])

    def rated(operations: tuple[int, ...], values: list[Tensor], as_stored: bool) -> Counterpart:
        flat = torch.cat([plain(value).flatten() for value in values])
        cosine = functional.cosine_similarity(flat - flat.mean(), wanted - wanted.mean(), 0, 1e-30)
        gap = float((flat - wanted).norm())
        return Counterpart(operations, values, float(cosine), gap, as_stored)

    ways = [
        rated(operations, list(values), as_stored=order == 0)
        for operations, parts in _gatherings(own, found)
        for order, values in enumerate(zip(*map(_orders, own, parts), strict=False))
    ]
    if by_fibres and max((way.likeness for way in ways), default=0) < 1 - SAME:
        for choice in range(2):
            alike = [_most_alike(value, list(found.values()), tokens, choice) for value in own]
            if all(value is not None for value in alike):
                ways.append(rated(tuple(found), [v for v in alike if v is not None], False))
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


def _most_alike(own: Tensor, parts: list[Tensor], tokens: int, choice: int) -> Tensor | None:
    """Replace each fibre by the candidate's most alike one: along the last axis, or the tokens."""
    axes = [own.ndim - 1, *(axis for axis, size in enumerate(own.shape[:-1]) if size == tokens)]
    if not own.ndim or choice >= len(axes) or not own.is_floating_point():
        return None
    rows = fibres(own, axis := axes[choice])
    offered = [
        fibres(part, along)
        for part in parts
        for along in (axes_of(part, tokens) if part.ndim else [])[:2]
        if part.shape[along] == rows.shape[1] > 1
    ]
    if not offered or len(rows) * sum(map(Tensor.numel, offered)) > MOST_PRODUCTS:
        return None
    pool = torch.cat(offered)
    best = (plain(rows) @ functional.normalize(plain(pool)).T).argmax(1)
    chosen = torch.where(rows.any(1, keepdim=True), pool[best], rows)  # padding stays
    return chosen.reshape(own.movedim(axis, -1).shape).movedim(-1, axis)
