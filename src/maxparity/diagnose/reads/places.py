"""Works out which values of a module's weights each op of a traced graph reads.

Every value of the reference's weights gets a number, its place. The ops that cut, join and turn
the bound weights are then run on those numbers.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from maxparity.compare.match.cones import Cones
from maxparity.compare.match.identify import TOLERANCE, VECTOR_TOLERANCE
from maxparity.compare.match.sides import Sides
from maxparity.compare.match.sketch import Sketch, sketch
from maxparity.graph import ops as _every_op  # noqa: F401
from maxparity.graph.data import CONSTANT, WEIGHT
from maxparity.graph.dims import Dims, size_of
from maxparity.graph.ops.table import TABLE
from maxparity.records.evidence.weights import Cut, Misread, Part
from maxparity.records.graph import OpRow
from maxparity.reference.load.hooks import to_numpy

MOST_RANGES = 4  # along one axis, that a part lists


class ModuleWeights:
    """The weights of one module of the reference, laid end to end."""

    def __init__(self, site: str, module: nn.Module, sides: Sides) -> None:
        self.site, self.module, self._sides = site, module, sides

    @cached_property
    def values(self) -> Tensor:
        return torch.cat([own.detach().cpu().float().flatten() for own in self.module.parameters()])

    @cached_property
    def places(self) -> dict[str, Tensor]:
        weights = dict(self.module.named_parameters())
        runs = torch.split(torch.arange(len(self.values)), [w.numel() for w in weights.values()])
        return {n: run.view(weights[n].shape) for n, run in zip(weights, runs, strict=True)}

    def names(self, *places: Tensor) -> list[str]:
        """Name the weights in which those places lie, in the module's order."""
        return [name for name in self.places if any(self._within(name, p).any() for p in places)]

    def parts(self, places: Tensor) -> tuple[Part, ...]:
        return tuple(self._part(name, places) for name in self.names(places))

    def changed(self, values: Tensor) -> dict[str, Tensor]:
        """Give by name the weights that are others in those values."""
        differs = values != self.values
        return {name: values[own] for name, own in self.places.items() if differs[own].any()}

    def of_bound(self, op: OpRow) -> Tensor | None:
        """Give the places that a bound weight holds, if its content shows them."""
        name, (shape,) = bound_name(op, self._sides), shapes_of(op)
        if (bound := self._sides.sketches[1].get(name)) is None:
            return None
        turned = (own for p in self._layouts(name) for own in ([p, p.mT] if p.ndim > 1 else [p]))
        return next((p for p in turned if p.shape == shape and self._holds(bound, p)), None)

    def _layouts(self, bound: str) -> Iterator[Tensor]:
        """A port may hold a weight as it is, fused with others, or one expert at a time."""
        fused = [n.removeprefix(f"{self.site}.") for n in self._sides.identified.get(bound, [])]
        if fused and (whole := self.joined(fused)) is not None:
            yield whole
        yield from self.places.values()
        for expert in map(int, re.findall(r"experts\.(\d+)\.", bound)):
            for stack in (p for p in self.places.values() if p.ndim == 3 and expert < len(p)):
                yield from (stack[expert], *stack[expert].chunk(2))

    def joined(self, names: Sequence[str]) -> Tensor | None:
        """Give the places of those weights one below the other, if they fit together."""
        found = [self.places[name] for name in names if name in self.places]
        fits = len(found) == len(names) and len({own.shape[1:] for own in found}) == 1
        return torch.cat(found) if fits and found[0].ndim else None

    def _holds(self, bound: Sketch, places: Tensor) -> bool:
        own = sketch(to_numpy(self.values[places])).rows
        tolerance = VECTOR_TOLERANCE if bound.is_vector else TOLERANCE
        gap = np.linalg.norm(bound.rows - own) if own.shape == bound.rows.shape else np.inf
        return bool(gap <= tolerance * np.linalg.norm(own))

    def _within(self, name: str, places: Tensor) -> Tensor:
        own = self.places[name].flatten()
        return (places >= own[0]) & (places <= own[-1])

    def _part(self, name: str, places: Tensor) -> Part:
        own = self.places[name]
        inside = places[self._within(name, places)] - own.min()
        along = [torch.unique(indices) for indices in torch.unravel_index(inside, own.shape)]
        cuts = (_cut(at - own.ndim, x) for at, x in enumerate(along) if len(x) < own.shape[at])
        return Part(weight=name, rank=own.ndim, cuts=tuple(cuts))


def _cut(axis: int, indices: Tensor) -> Cut:
    runs = indices.tensor_split((indices.diff() > 1).nonzero().flatten() + 1)[:MOST_RANGES]
    ranges = tuple((int(run[0]), int(run[-1])) for run in runs)
    return Cut(axis=axis, ranges=ranges, count=len(indices))


@dataclass(frozen=True, eq=False)
class Read:
    """An operand that is made of weights, and that an op brings to the tokens."""

    op: OpRow
    operand: int
    device: str
    places: Tensor  # with its axes in the order of the reference's weight


def reads_of(cones: Cones, tap: str, weights: ModuleWeights) -> Iterator[Read]:
    """What is computed from weights, and not only moved, is left out."""
    held: dict[int, tuple[Tensor, str]] = {}  # by value: its places, and its device
    lists: dict[int, Tensor] = {}  # the constants that say how to move them
    for op in cones[tap]:
        if op.kind == CONSTANT and (attributes := json.loads(op.attributes)):
            lists[op.results[0]] = torch.tensor(attributes["value"])
        elif op.is_fixed:
            given = [held[v][0] if v in held else lists.get(v) for v in op.operands]
            is_of_weights = op.kind == WEIGHT or not held.keys().isdisjoint(op.operands[:1])
            moved = _moved(op, given, weights) if is_of_weights else []
            for value, kind, places in zip(op.results, op.types, moved, strict=False):
                held[value] = places, kind.rpartition(" on ")[2]
        else:
            for at, value in ((at, v) for at, v in enumerate(op.operands) if v in held):
                places, device = held[value]
                if places.numel():
                    yield Read(op, at, device, _upright(places, op, at, weights.module))


def _moved(op: OpRow, operands: list[Tensor | None], weights: ModuleWeights) -> Sequence[Tensor]:
    if op.kind == WEIGHT:
        return [] if (places := weights.of_bound(op)) is None else [places]
    if not (given := [x for x in operands if x is not None]) or len(given) < len(operands):
        return []
    if op.kind == "cast":
        return given
    if not only_moves(op):
        return []
    definition = TABLE[op.kind]
    known: dict[str, Any] = json.loads(op.attributes) | {"shapes": shapes_of(op)}
    keywords = {
        name: [size_of(x, {}) if isinstance(x, str) else x for x in value]
        if isinstance(value, list)
        else value
        for name, value in known.items()
        if name in definition.keywords
    }
    found = definition.compute(*given, **keywords)
    return [found] if isinstance(found, Tensor) else list(found)


def _upright(places: Tensor, op: OpRow, operand: int, module: nn.Module) -> Tensor:
    """A matmul takes a linear layer's weight turned round. Of any other, the places tell."""
    if places.ndim < 2 or min(places.shape[-2:]) < 2:
        return places.squeeze()
    if places.ndim == 2 and any(isinstance(part, nn.Linear) for part in module.modules()):
        return places.T if (op.kind, operand) == ("matmul", 1) else places
    corner = places.flatten(0, -3)[0] if places.ndim > 2 else places
    is_turned = (corner[0, 1] - corner[0, 0]).abs() > (corner[1, 0] - corner[0, 0]).abs()
    return places.mT if is_turned else places


def only_moves(op: OpRow) -> bool:
    return op.kind in TABLE and TABLE[op.kind].moves


def shapes_of(op: OpRow) -> list[tuple[int, ...]]:
    """Give those of a fixed op's results."""
    listed = (Dims.parse(kind[kind.index("[") + 1 : kind.rindex("]")]) for kind in op.types)
    return [tuple(size_of(dim, {}) for dim in dims) for dims in listed]


def bound_name(op: OpRow, sides: Sides) -> str:
    """Name an op's weight as its sketch is, without the prefix of a data-parallel replica."""
    words = (op.weight or "").split(".")
    endings = (".".join(words[at:]) for at in range(len(words)))
    return next((name for name in endings if name in sides.sketches[1]), op.weight or "")


@dataclass(frozen=True)
class Misreading:
    """A claim, and the values that the module's weights have by it."""

    claim: Misread
    op: OpRow  # at which it shows
    values: list[Tensor]  # laid end to end. One for each device, if a probe meets only one
