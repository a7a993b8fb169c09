"""Finds each expert's values among the weights that a candidate bound.

A port may stack its experts or hold them apart, turn their matrices round, and split a fused one.
The experts that were seen to be right tell which it does, and the others must then be alike.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from maxparity.compare.match.sketch import Sketch
from maxparity.diagnose.weights.audit import Audit
from maxparity.store.dumps.tensors import Array

TRIED = 3  # experts, on which a layout is looked for

_NUMBER = re.compile(r"(?<=experts\.)\d+(?=\.)")
Cut = Callable[[Tensor], Tensor]
# Each has the parts in which a port may hold one expert's tensor.
_LAYOUTS: list[list[Cut]] = [
    [lambda x: x],
    [lambda x: x[: len(x) // 2], lambda x: x[len(x) // 2 :]],
    [lambda x: x[0::2], lambda x: x[1::2]],
]


@dataclass(frozen=True)
class Stack:
    """One tensor of every expert."""

    sketches: Array  # [experts, n]
    is_flat: bool  # each was sketched as one row, since the port holds them in one tensor


@dataclass(frozen=True)
class Compared:
    name: str  # of the reference's weight
    bound: Array  # a row of numbers for each expert
    bad: Array


def bound_stacks(bound: Mapping[str, Sketch], experts: int) -> list[Stack]:
    apart: dict[str, dict[int, Array]] = defaultdict(dict)
    for name, found in bound.items():
        if number := _NUMBER.search(name):
            apart[_NUMBER.sub("*", name)][int(number[0])] = found.rows.ravel()
    return [Stack(s.rows, True) for s in bound.values() if len(s.rows) == experts] + [
        Stack(np.stack([own[at] for at in range(experts)]), False)
        for own in apart.values()
        if own.keys() == set(range(experts)) and len({len(rows) for rows in own.values()}) == 1
    ]


def compare_experts(
    audit: Audit, stacks: list[Stack], site: str, experts: int, right: Collection[int]
) -> list[Compared] | None:
    """Return None unless every tensor of that mixture's experts is found."""
    found: list[Compared] = []
    for name, tensors in _tensors(audit, site, experts):
        layouts = (
            [_find(audit, stacks, name, [cut(x) for x in turned], right) for cut in cuts]
            for turned in (tensors, [x.t() for x in tensors])
            for cuts in _LAYOUTS
        )
        if not (parts := next((parts for parts in layouts if all(parts)), None)):
            return None
        found += filter(None, parts)
    return found or None


def _tensors(audit: Audit, site: str, experts: int) -> Iterator[tuple[str, Sequence[Tensor]]]:
    apart: dict[str, list[str]] = defaultdict(list)
    for name in (name for name in audit.weights if name.startswith(f"{site}.experts.")):
        apart[_NUMBER.sub("*", name)].append(name)
    for names in apart.values():
        if len(names) == experts:
            yield names[0], list(map(audit.expected, names))
        elif len(audit.weights[names[0]]) == experts:
            yield names[0], list(audit.expected(names[0]))


def _find(
    audit: Audit, stacks: list[Stack], name: str, tensors: list[Tensor], right: Collection[int]
) -> Compared | None:
    tried = sorted(right or range(len(tensors)))[:TRIED]
    for turned in (tensors, [x.t() for x in tensors]):
        for is_flat in {stack.is_flat for stack in stacks}:
            some = _sketches(audit, [turned[at] for at in tried], is_flat)
            fitting = [
                stack.sketches
                for stack in stacks
                if stack.is_flat == is_flat and stack.sketches.shape[1] == some.shape[1]
                if not audit.bad_rows(stack.sketches[tried], some).all()
            ]
            stored = _sketches(audit, turned, is_flat) if fitting else some
            for bound in fitting:
                bad = audit.bad_rows(bound, stored)
                if not bad[list(right)].any() and bad.mean() < 0.5:
                    return Compared(name, bound, bad)
    return None


def _sketches(audit: Audit, tensors: list[Tensor], is_flat: bool) -> Array:
    return np.stack(
        [audit.sketch(x.reshape(1, -1) if is_flat else x).rows.ravel() for x in tensors]
    )
