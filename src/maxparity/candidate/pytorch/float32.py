"""Runs a 16-bit PyTorch candidate in float32, its patch's own casts included."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from maxparity.graph.numbers import NARROW_DTYPES

_ROUNDING = (torch.round, Tensor.round, Tensor.round_)


class StayInFloat32(TorchFunctionMode):
    has_rounded = False  # in some other way, so the run is not exact

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (Tensor.bfloat16, Tensor.half):
            return args[0].float()
        found = func(*map(_wide, args), **{k: _wide(v) for k, v in (kwargs or {}).items()})
        is_narrow = isinstance(found, Tensor) and found.itemsize < 4 and found.dtype != torch.bool
        is_bits = func is Tensor.view and found.dtype != args[0].dtype
        self.has_rounded |= is_narrow or is_bits or func in _ROUNDING
        return found


def _wide(value: Any) -> Any:
    return torch.float32 if isinstance(value, torch.dtype) and value in NARROW_DTYPES else value
