"""How the evaluator holds numbers: floats as float32 or float64, and integers as int64.

A byte of activations in four bits holds two values. Until they are rounded, it is a complex number.
"""

import math
import mmap
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from maxparity.graph.data import NARROW

NARROW_DTYPES = (torch.bfloat16, torch.float16)
_HELD = (torch.float32, torch.float64, torch.int64, torch.bool, torch.complex64, torch.complex128)
FLOAT4_SIZES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # MAP_NORESERVE, which Python 3.12 lacks


def widened(value: Tensor) -> Tensor:
    """Weights stay in their own type while they are only moved, so widen before arithmetic.

    While PyTorch's default type is float64, every float becomes that.
    """
    if value.is_floating_point():
        is_double = torch.float64 in (value.dtype, torch.get_default_dtype())
        return value.double() if is_double else value.float()
    return value if value.dtype in _HELD else value.long()


def is_spared(dtype: str) -> bool:
    """Say whether the exact evaluation widens that type. Scales of e8m0 are exact powers of two."""
    return dtype in NARROW or dtype.startswith(("float8_e4m3", "float8_e5m2"))


def rounded(value: Tensor, dtype: str, exact: bool) -> Tensor:
    """Give a result the values that `dtype` can hold, unless an exact evaluation spares it."""
    if value.is_complex():
        if exact and dtype == "uint8":
            return value
        value = _float4_code(value.real) + 16 * _float4_code(value.imag)
    kind: torch.dtype = getattr(torch, "float32" if exact and is_spared(dtype) else dtype)
    if kind in _HELD:
        return widened(value.to(kind))
    if not kind.is_floating_point:
        return value.long().to(kind).long()
    if kind.itemsize == 1:  # MAX saturates where PyTorch gives NaN
        value = value.clamp(torch.finfo(kind).min, torch.finfo(kind).max)
    return widened(value.to(kind))


def narrowed(value: Tensor, dtype: str) -> Tensor:
    """Return it in that type itself, as MAX holds it."""
    kind: torch.dtype = getattr(torch, dtype)
    if kind.itemsize == 1 and value.dtype != kind:
        value = rounded(value, dtype, exact=False)
    return value.to(kind)


def _float4_code(value: Tensor) -> Tensor:
    """A tie goes to the even code."""
    middles = (FLOAT4_SIZES[1:] + FLOAT4_SIZES[:-1]) / 2
    down, up = (torch.bucketize(value.abs(), middles, right=right) for right in (False, True))
    return torch.where(down % 2 == 0, down, up) + 8 * value.signbit()


def padded(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Add the part of a buffer that nothing wrote."""
    whole = value.new_full(shape, torch.nan if value.is_floating_point() else 0)
    whole[tuple(map(slice, value.shape))] = value
    return whole


def untouched(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    """Return zeros that take memory only where they are written."""
    size = math.prod(shape)
    pages = mmap.mmap(-1, max(size, 1) * dtype.itemsize, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
    return torch.frombuffer(pages, dtype=dtype)[:size].view(tuple(shape))


def may_be_rounded(value: Tensor) -> bool:
    """Say whether a 16-bit tensor uses its last bits. Zeros, ones and masks do not."""
    is_narrow = value.dtype in NARROW_DTYPES
    parts = torch.split(value.flatten(), 1 << 14) if is_narrow else ()
    return any(((part.view(torch.int16) & 7 != 0) & part.isfinite()).any() for part in parts)


@dataclass
class Losses:
    """Whether an exact evaluation had to take a rounded value that came from outside the graph."""

    seen: bool = False


@dataclass(frozen=True)
class Memory:
    """A buffer that ops write. In an exact evaluation, one of 8 or 16 bits has a float32 shadow."""

    real: Tensor
    shadow: Tensor | None = None
    losses: Losses | None = None

    @property
    def shape(self) -> torch.Size:
        return self.real.shape

    def view(self, *shape: int) -> "Memory":
        shadow = None if self.shadow is None else self.shadow.view(shape)
        return replace(self, real=self.real.view(shape), shadow=shadow)

    def __getitem__(self, index: Any) -> Tensor:
        real = self.real[index]
        if self.shadow is None:
            return widened(real)
        # The port may write the buffer between passes, and then the shadow is out of date.
        shadow = self.shadow[index]
        is_current = self._narrowed(shadow).float() == real.float()
        if self.losses and not is_current.all() and may_be_rounded(real[~is_current]):
            self.losses.seen = True
        return torch.where(is_current, shadow, real.float())

    def __setitem__(self, index: Any, value: Tensor) -> None:
        self.real[index] = self._narrowed(value)
        if self.shadow is not None:
            self.shadow[index] = value.float()

    def _narrowed(self, value: Tensor) -> Tensor:
        return narrowed(value, str(self.real.dtype).removeprefix("torch."))
