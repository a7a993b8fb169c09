"""The small changes that can be made to one op: its kind, its operands, a flag or a number."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import combinations, permutations
from typing import Any

import torch
from torch import Tensor

from maxparity.diagnose.repairs.region import Make, Region
from maxparity.diagnose.repairs.resizing import compute
from maxparity.graph.data import CONSTANT, WEIGHT, Op
from maxparity.graph.evaluator import Pass
from maxparity.graph.ops.attention import MASKS
from maxparity.graph.ops.table import TABLE
from maxparity.records.evidence.operations import Edit, EditKind

MOST_INTEGERS = 6  # in a constant that holds axes, bounds or sizes
MOST_OPERANDS, MOST_AXES = 6, 4
_ALIKE = (
    ("add", "sub", "mul", "div"),
    ("silu", "gelu", "gelu_tanh", "gelu_quick", "relu", "sigmoid", "tanh"),
    ("sin", "cos"),
    ("min", "max"),
    ("sqrt", "rsqrt"),
    ("exp", "log", "log1p"),
    ("floor", "ceil", "round"),
    ("greater", "greater_equal"),
    ("reduce.add", "reduce.mean", "reduce.max"),
)
_COMMUTING = ("add", "mul", "min", "max", "and", "or", "equal", "not_equal")
_KEEPING = ("cast", "transfer", "rebind_tensor_shape", "reshape", "broadcast_to", WEIGHT)


@dataclass(frozen=True, eq=False)
class OpChange:
    edit: Edit
    make: Make
    oddness: float = 0  # of two that both mend a graph, the less odd is the likelier


@dataclass(frozen=True)
class Number:
    """A number that may have any value."""

    value: float
    attribute: str  # nothing for a constant
    set_to: Callable[[float], Make]

    def at(self, value: float, oddness: float, is_fitted: bool) -> OpChange:
        edit = Edit(
            kind=EditKind.VALUE, of=self.attribute, old=self.value, new=value, is_fitted=is_fitted
        )
        return OpChange(edit, self.set_to(value), oddness)


def changes_of(op: Op, region: Region, numbers: Collection[float]) -> Iterator[OpChange]:
    """`numbers` are those that the model's config states."""
    if op.kind == CONSTANT:
        yield from _of_constant(region.value(op.results[0]), numbers)
    elif op.kind not in _KEEPING and not op.blocks:
        for kind in (k for kinds in _ALIKE if op.kind in kinds for k in kinds if k != op.kind):
            yield OpChange(Edit(kind=EditKind.KIND, of=op.kind, new=kind), _with(kind=kind))
        yield from _of_operands(op, region)
        yield from _of_attributes(op, numbers)


def numbers_of(op: Op, region: Region) -> Iterator[Number]:
    if op.kind == CONSTANT:
        held = region.value(op.results[0])
        if held.is_floating_point() and held.numel() == 1 and held.isfinite().all():
            yield Number(held.item(), "", lambda x: _holding(torch.full_like(held, x)))
    for name, value in _attributes(op):
        if isinstance(value, float):
            yield Number(value, name, lambda x, name=name: _setting(name, x))  # type: ignore[misc]


def _of_constant(held: Tensor, numbers: Collection[float]) -> Iterator[OpChange]:
    if held.is_floating_point() or not 0 < held.numel() <= MOST_INTEGERS:
        return
    own = held.flatten().tolist()
    others = [[*own[:at], x, *own[at + 1 :]] for at in range(len(own)) for x in _near(own[at], ())]
    if len(own) == 1:
        others = [[other] for other in _near(own[0], numbers)]
    elif sorted(own) == list(range(len(own))):  # an order of axes
        others = [_exchanged(own, *pair) for pair in combinations(own, 2)]
        if len(own) <= MOST_AXES:
            others = [list(order) for order in permutations(own)][1:]
    for other in others:
        new, old = (values[0] if len(values) == 1 else values for values in (other, own))
        make = _holding(torch.tensor(other, dtype=held.dtype).view(held.shape))
        yield OpChange(_value("", old, new), make, 0.5)


def _of_operands(op: Op, region: Region) -> Iterator[OpChange]:
    given = [region.value(value) for value in op.operands[:MOST_OPERANDS]]
    tensors = {at: x for at, x in enumerate(given) if isinstance(x, Tensor)}
    for a, b in combinations(tensors, 2) if op.kind not in _COMMUTING else ():
        x, y = tensors[a], tensors[b]
        if x.is_floating_point() == y.is_floating_point() and (len(given) == 2 or x.ndim == y.ndim):
            yield OpChange(Edit(kind=EditKind.OPERANDS, of=op.kind), _exchanging(a, b))
    if len(op.results) != 1 or not isinstance(result := region.value(op.results[0]), Tensor):
        return
    for at, x in tensors.items():
        if x.shape == result.shape and x.is_floating_point() == result.is_floating_point():
            yield OpChange(Edit(kind=EditKind.DROP, of=op.kind), _passing(at), 1.5)
    if op.kind == "concat" or (region.is_fixed(op) and len(given) == 2):
        axes = [at for at, size in enumerate(result.shape) if size > 1]
        orders = [_exchanged(axes, *pair) for pair in combinations(range(len(axes)), 2)]
        for order in orders + [[*axes[at:], *axes[:at]] for at in (1, 2) if len(axes) == 3]:
            edit = Edit(kind=EditKind.AXES, of=op.kind, old=list(axes), new=list(order))
            yield OpChange(edit, _permuting(axes, order), 1.25 if op.kind == "concat" else 1)


def _of_attributes(op: Op, numbers: Collection[float]) -> Iterator[OpChange]:
    for name, value in _attributes(op):
        others: list[Any] = []
        if isinstance(value, int):
            others = _near(value, numbers)
        elif isinstance(value, str) and value in MASKS:
            others = [mask for mask in MASKS if mask != value]
        for other in others:
            yield OpChange(_value(name, value, other), _setting(name, other), 0.25)


def _value(attribute: str, old: Any, new: Any) -> Edit:
    return Edit(kind=EditKind.VALUE, of=attribute, old=old, new=new)


def _attributes(op: Op) -> list[tuple[str, Any]]:
    understood = TABLE[op.kind].keywords if op.kind in TABLE else ()
    return [(name, value) for name, value in op.attributes.items() if name in understood]


def _near(value: int, numbers: Collection[float]) -> list[int]:
    if isinstance(value, bool):
        return [not value]
    stated = [int(x) for x in numbers if x == int(x) and value / 4 <= x <= 4 * value]
    return [other for other in dict.fromkeys([value - 1, value + 1, 0, *stated]) if other != value]


def _exchanged(values: Any, a: int, b: int) -> list[int]:
    found = list(values)
    found[a], found[b] = found[b], found[a]
    return found


def _with(**fields: Any) -> Make:
    return lambda run, op: compute(run, replace(op, **fields))


def _setting(name: str, value: Any) -> Make:
    return lambda run, op: compute(run, replace(op, attributes=op.attributes | {name: value}))


def _exchanging(a: int, b: int) -> Make:
    return lambda run, op: compute(run, replace(op, operands=tuple(_exchanged(op.operands, a, b))))


def _holding(value: Tensor) -> Make:
    return lambda run, op: run.values.update({op.results[0]: value})


def _passing(at: int) -> Make:
    return lambda run, op: run.values.update({op.results[0]: run.read(op.operands[at])})


def _permuting(axes: list[int], order: list[int]) -> Make:
    def make(run: Pass, op: Op) -> None:
        compute(run, op)
        result = run.values[op.results[0]]
        run.values[op.results[0]] = result.movedim(order, axes).reshape(result.shape)

    return make
