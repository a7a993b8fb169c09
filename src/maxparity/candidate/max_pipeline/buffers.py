"""MAX's buffers as NumPy arrays."""

from typing import Any

import numpy as np
from max.driver import Buffer

from maxparity.store.dumps.tensors import Array


def as_buffer(value: Any) -> Any:
    return value if isinstance(value, Buffer) else Buffer.from_dlpack(value)


def to_numpy(value: Any) -> Array:
    """Copy to the host: MAX may reuse the memory in the next step."""
    return np.array(as_buffer(value).to_numpy())
