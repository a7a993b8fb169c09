"""Follows a rotation that differs back to the lines that compute its frequencies."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from maxparity.diagnose.op_diff.content import Content
from maxparity.records.verdict import Source
from maxparity.reference.replay.tape import Locate, Recorder, Tape

TOLERANCE = 2e-6


class _FromRanges(Recorder):  # type: ignore[no-untyped-call]
    """A table has no input. It begins with a range."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if func.overloadpacket is torch.ops.aten.arange:
            self.add_input(result)
        return result


def first_other_frequency(model: nn.Module, candidate: Tape, locate: Locate) -> Source | None:
    """Name the candidate's first op on the way to frequencies that the reference never has.

    The reference's rotary modules are built again, to see the steps towards their own.
    """
    recorder = _FromRanges(locate)
    rotaries = [m for m in model.modules() if "rotary" in type(m).__name__.lower()]
    with recorder:
        for rotary in (module for module in rotaries if hasattr(module, "config")):
            type(rotary)(rotary.config)
    if not recorder.tape.operations:
        return None
    # Frequencies span many orders of magnitude, and the small ones matter as much.
    own = Content(_logarithms(recorder.tape.values), 0, TOLERANCE)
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


def _logarithms(values: Iterable[Tensor | None]) -> Iterable[Tensor | None]:
    return (None if value is None else torch.asinh(1e9 * value.float()) for value in values)
