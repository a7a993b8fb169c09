"""Follows a rotation that differs back to the lines that compute its frequencies."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from maxparity.diagnose.op_diff.content import Content
from maxparity.records.verdict import Formula, Source
from maxparity.reference.replay.formulas import formulas_at
from maxparity.reference.replay.tape import Locate, Recorder, Tape

TOLERANCE = 2e-6


class _FromRanges(Recorder):  # type: ignore[no-untyped-call]
    """A table has no input. It begins with a range."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if func.overloadpacket is torch.ops.aten.arange:
            self.add_input(result)
        return result


def frequency_formulas(model: nn.Module, locate: Locate) -> list[Formula]:
    """Quote the function that gives the reference's frequencies, if all layers have the same."""
    rotaries = _rotaries(model)
    if len(rotaries) != 1 or isinstance(getattr(rotaries[0], "rope_type", None), dict):
        return []
    operations = _building_rotaries(model, locate).operations
    return formulas_at(operations[-1].source)[:1] if operations else []


def first_other_frequency(model: nn.Module, candidate: Tape, locate: Locate) -> Source | None:
    """Name the candidate's first op on the way to frequencies that the reference never has."""
    reference = _building_rotaries(model, locate)
    if not reference.operations:
        return None
    # Frequencies span many orders of magnitude, and the small ones matter as much.
    own = Content(_logarithms(reference.values), 0, TOLERANCE)
    is_shared = [own.holds(value) for value in _logarithms(candidate.values)]
    operations = candidate.operations
    read = {parent for operation in operations for parent in operation.parents}
    lost = {at for at, op in enumerate(operations) if at not in read and op.parents}
    for at in reversed(range(len(operations))):
        if is_shared[at]:
            lost.discard(at)
        elif at in lost:
            lost.update(operations[at].parents)
    follows = (
        at
        for at in sorted(lost)
        if operations[at].name == "range" or any(is_shared[p] for p in operations[at].parents)
    )
    return next((operations[at].source for at in follows), None)


def _rotaries(model: nn.Module) -> list[nn.Module]:
    rotaries = (m for m in model.modules() if "rotary" in type(m).__name__.lower())
    return [rotary for rotary in rotaries if hasattr(rotary, "config")]


def _building_rotaries(model: nn.Module, locate: Locate) -> Tape:
    """Build the reference's rotary modules again, to see the steps towards their frequencies."""
    with _FromRanges(locate) as recorder:
        for rotary in _rotaries(model):
            type(rotary)(rotary.config)
    return recorder.tape


def _logarithms(values: Iterable[Tensor | None]) -> Iterable[Tensor | None]:
    return (None if value is None else torch.asinh(1e9 * value.float()) for value in values)
