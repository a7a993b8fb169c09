"""Ops along one axis. A reduction keeps that axis, with size 1."""

from collections.abc import Callable

import torch
from torch import Tensor

from maxparity.graph.ops.table import op

_ALONG: dict[str, Callable[[Tensor, int], Tensor]] = {
    "add": lambda x, axis: x.sum(axis, keepdim=True),
    "mul": lambda x, axis: x.prod(axis, keepdim=True),
    "mean": lambda x, axis: x.sum(axis, keepdim=True) / x.shape[axis],
    "max": lambda x, axis: x.amax(axis, keepdim=True),
    "min": lambda x, axis: x.amin(axis, keepdim=True),
    "arg_max": lambda x, axis: x.argmax(axis, keepdim=True),
    "arg_min": lambda x, axis: x.argmin(axis, keepdim=True),
    "softmax": torch.softmax,
    "logsoftmax": torch.log_softmax,
}


def _define(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    op(f"reduce.{name}", evidence="kernel")(lambda x, *, axis: function(x, axis))


for _name, _function in _ALONG.items():
    _define(_name, _function)


@op("cumsum", evidence="kernel")
def cumsum(x: Tensor, *, axis: int, exclusive: int, reverse: int) -> Tensor:
    total = (x.flip(axis) if reverse else x).cumsum(axis)
    if exclusive:
        total = total.roll(1, axis).index_fill(axis, torch.tensor([0]), 0)
    return total.flip(axis) if reverse else total
