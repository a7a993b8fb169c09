"""Runs a 16-bit model in float32 without casting it: a matrix is widened as it is used.

Casting a block costs far more than one token's arithmetic, so this is what decoding takes.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only  # nothing public maps over an op's arguments

from maxparity.reference.noise.arithmetic import cast, computing

SLICE = 1 << 19  # values, which stay in the processor's cache between their cast and their use
_PICKS = (torch.ops.aten.select.int, torch.ops.aten.detach.default)


class _Widened(Tensor):
    """A float32 tensor whose values lie in a narrower one."""

    stored: Tensor

    @staticmethod
    def __new__(cls, stored: Tensor) -> "_Widened":
        found = Tensor._make_wrapper_subclass(cls, stored.shape, dtype=torch.float32)
        found.stored = stored
        return found

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is functional.linear and isinstance(args[1], cls) and not kwargs:
            return _linear(args[0], args[1].stored, *args[2:])
        if func is functional.embedding:
            return args[1].stored[args[0]].float()
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _PICKS:  # of one expert
            return cls(func(args[0].stored, *args[1:]))
        args, kwargs = tree_map_only(cls, lambda x: x.stored.float(), (args, kwargs or {}))
        return func(*args, **kwargs)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    is_prompt = x.numel() > 8 * x.shape[-1]
    rows = max((8 if is_prompt else 1) * SLICE // weight.shape[1], 1)
    wide = torch.empty(min(rows, len(weight)), weight.shape[1])
    out = torch.cat([x @ wide[: len(part)].copy_(part).T for part in torch.split(weight, rows)], -1)
    return out if bias is None else out + bias


def decoding(
    model: nn.Module, blocks: Iterable[nn.Module], device: torch.device
) -> AbstractContextManager[None]:
    """Compute in float32, in the way that suits many passes over single tokens on that device."""
    return widening(model) if device.type == "cpu" else computing(model, blocks, "float32", device)


@contextmanager
def widening(model: nn.Module) -> Iterator[None]:
    """For a model on the CPU. Vectors and buffers are small, so they are simply cast."""
    held = [
        (module._parameters, name, weight)
        for module in model.modules()
        for name, weight in module.named_parameters(recurse=False)
        if weight.numel() >= SLICE and weight.is_floating_point() and weight.itemsize == 2
    ]
    try:
        for parameters, name, _ in held:
            parameters[name] = None
        with cast(model.modules(), "float32", torch.device("cpu")):
            for parameters, name, weight in held:
                parameters[name] = _Widened(weight.data)  # type: ignore[assignment]
            yield
    finally:
        for parameters, name, weight in held:
            parameters[name] = weight
