"""Computes a module's first projections once, since most guesses change only what follows them."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

MOST_BYTES = 32 << 20  # of one result


class _Results:
    def __init__(self, lasting: Iterable[Tensor]) -> None:
        self.lasting = {id(tensor): tensor for tensor in lasting}
        self.found: dict[tuple[int, ...], Tensor] = {}

    def __deepcopy__(self, _: Any) -> "_Results":
        return self


class _Remembering(nn.Linear):
    results: _Results

    def forward(self, x: Tensor) -> Tensor:
        key = tuple(id(tensor) for tensor in (x, self.weight, self.bias) if tensor is not None)
        if key in self.results.found:
            return self.results.found[key].clone()
        result = super().forward(x)
        if result.nbytes <= MOST_BYTES and all(part in self.results.lasting for part in key):
            self.results.found[key] = result.clone()
        return result


def remember_projections(module: nn.Module, inputs: Iterable[object]) -> None:
    """Let the module, and its copies, reuse what its own weights make of these very inputs."""
    results = _Results([*module.parameters(), *(x for x in inputs if isinstance(x, Tensor))])
    for part in module.modules():
        if type(part) is nn.Linear:
            part.__class__ = _Remembering
            vars(part)["results"] = results
