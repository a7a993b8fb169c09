"""What MAX really bound and resolved, as opposed to what the checkpoint and its config say."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from max.driver import Buffer
from max.dtype import DType

from maxparity.candidate.pipeline import to_numpy
from maxparity.store.tensors import Array


def bound_weights(registry: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    """Yield the floating-point weights as float32, one at a time."""
    for name, value in registry.items():
        buffer = value if isinstance(value, Buffer) else Buffer.from_dlpack(value)
        if buffer.dtype == DType.bfloat16:  # NumPy has no such type
            bits = to_numpy(buffer.view(DType.uint16)).astype(np.uint32)
            yield name, (bits << 16).view(np.float32)
        elif buffer.dtype in (DType.float16, DType.float32, DType.float64):
            yield name, to_numpy(buffer).astype(np.float32, copy=False)


def resolved_config(*holders: Any) -> dict[str, Any]:
    """Merge the fields of config objects. Later ones win, as they are nearer to the graph."""
    return {k: v for holder in holders for k, v in getattr(holder, "__dict__", {}).items()}
