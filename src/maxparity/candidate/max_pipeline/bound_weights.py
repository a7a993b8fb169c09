"""What MAX really bound and resolved, as opposed to what the checkpoint and its config say."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from max.dtype import DType

from maxparity.candidate.max_pipeline.buffers import as_buffer, to_numpy
from maxparity.compare.measure import float8
from maxparity.store.dumps.tensors import Array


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
    if buffer.dtype == DType.bfloat16:  # NumPy has no such type
        bits = to_numpy(buffer.view(DType.uint16, buffer.shape)).astype(np.uint32)
        return np.asarray(bits << 16).view(np.float32)
    is_float = buffer.dtype in (DType.float16, DType.float32, DType.float64)
    return np.asarray(buffer.to_numpy()).astype(np.float32, copy=False) if is_float else None


def resolved_config(*holders: Any) -> dict[str, Any]:
    """Merge the fields of config objects. Later ones win, as they are nearer to the graph."""
    return {k: v for holder in holders for k, v in getattr(holder, "__dict__", {}).items()}
