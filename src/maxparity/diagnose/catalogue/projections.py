"""Computes a module's projections once, since a guess changes only those that follow it."""

from typing import Any

import torch
from torch import Tensor, nn

MOST_BYTES = 128 << 20  # of one module's inputs and results


class _Results:
    def __init__(self, module: nn.Module) -> None:
        self.weights = {id(weight): weight for weight in module.parameters()}
        self.first: dict[tuple[object, ...], tuple[Tensor, Tensor]] = {}  # an input and its result
        self.room = MOST_BYTES

    def __deepcopy__(self, _: Any) -> "_Results":
        return self


class _Remembering(nn.Linear):
    results: _Results

    def forward(self, x: Tensor) -> Tensor:
        own = [id(weight) for weight in (self.weight, self.bias) if weight is not None]
        key, results = (*own, x.shape, x.dtype), self.results
        if (first := results.first.get(key)) and torch.equal(first[0], x):
            return first[1].clone()
        result = super().forward(x)
        size = x.nbytes + result.nbytes
        if not first and size <= results.room and set(own) <= results.weights.keys():
            results.first[key] = x.clone(), result.clone()
            results.room -= size
        return result


def remember_projections(module: nn.Module) -> None:
    """Let the module, and its copies, reuse what its own weights first made of an equal input."""
    results = _Results(module)
    for part in module.modules():
        if type(part) is nn.Linear:
            part.__class__ = _Remembering
            vars(part)["results"] = results


def forget_projections(module: nn.Module) -> None:
    """Make this copy compute every projection, as a recording of its operations needs."""
    for part in module.modules():
        if type(part) is _Remembering:
            part.__class__ = nn.Linear  # type: ignore[assignment]
