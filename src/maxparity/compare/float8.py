"""fp8 (e4m3) weights as checkpoints store them."""

import numpy as np

from maxparity.store.tensors import Array

SCALE_SUFFIXES = ("_scale", "_scale_inv")  # both multiply


def decode(codes: Array) -> Array:
    every = np.arange(256)
    exponent, mantissa = (every >> 3) & 15, every & 7
    size = np.where(exponent, (8 + mantissa) * 2.0 ** (exponent - 10), mantissa * 2.0**-9)
    table = np.where(every & 127 == 127, np.nan, np.where(every & 128, -size, size))
    values: Array = table.astype(np.float32)[codes]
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
