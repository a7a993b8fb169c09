"""fp8 (e4m3) weights as checkpoints store them."""

import numpy as np

from maxparity.store.dumps.tensors import Array

SCALE_SUFFIXES = ("_scale", "_scale_inv")  # both multiply


def decode(codes: Array) -> Array:
    import ml_dtypes  # noqa: PLC0415  # a separate candidate_python needs it for fp8 alone

    values: Array = codes.view(ml_dtypes.float8_e4m3fn).astype(np.float32)
    return values


def scaled(values: Array, scale: Array) -> Array:
    """Apply a scale for the tensor, for each row, or for each block."""
    scale = scale.reshape(*scale.shape, *[1] * (values.ndim - scale.ndim))
    for axis, (count, size) in enumerate(zip(scale.shape, values.shape, strict=True)):
        if count not in (1, size):
            block = 1 << (-(-size // count) - 1).bit_length()  # the last block may be partial
            block = size // count if size % count == 0 and size // count % 16 == 0 else block
            scale = scale.take(np.arange(size) // block, axis)
    result: Array = values * scale.astype(np.float32)
    return result
