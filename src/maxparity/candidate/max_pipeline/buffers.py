"""MAX's buffers, and the weights that it really bound, as NumPy arrays."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from max.driver import Buffer
from max.dtype import DType

from maxparity.compare.measure import float8
from maxparity.store.dumps.tensors import Array


def as_buffer(value: Any) -> Any:
    return value if isinstance(value, Buffer) else Buffer.from_dlpack(value)


def to_numpy(value: Any) -> Array:
    """Copy to the host, since MAX may reuse the memory in the next step. bfloat16 is widened."""
    buffer = as_buffer(value)
    if buffer.dtype == DType.bfloat16:
        return from_bfloat16(buffer.view(DType.uint16, buffer.shape).to_numpy())
    return np.array(buffer.to_numpy())


def from_bfloat16(bits: Array) -> Array:
    """NumPy has no such type. Its 16 bits are the upper half of a float32."""
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)


def bound_weights(registry: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    """Yield the floating-point weights as float32, one at a time. fp8 ones get their scales."""
    for name, value in registry.items():
        buffer = as_buffer(value)
        if buffer.dtype == DType.float8_e4m3fn:
            values = float8.decode(to_numpy(buffer.view(DType.uint8, buffer.shape)))
            for suffix in (s for s in float8.SCALE_SUFFIXES if name + s in registry):
                scale = _float32(as_buffer(registry[name + suffix]))
                values = values if scale is None else float8.scaled(values, scale)
            yield name, values
        elif (floats := _float32(buffer)) is not None:
            yield name, floats


def _float32(buffer: Any) -> Array | None:
    if buffer.dtype == DType.bfloat16:
        return to_numpy(buffer)
    is_float = buffer.dtype in (DType.float16, DType.float32, DType.float64)
    return np.asarray(buffer.to_numpy()).astype(np.float32, copy=False) if is_float else None
