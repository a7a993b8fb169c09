"""Holds a pass's results, such as every layer's taps, in a mapped file once they are many."""

import tempfile

import torch
from torch import Tensor

IN_MEMORY_BYTES = 256 << 20
_SMALL_BYTES = 1 << 16


class Shelf:
    def __init__(self, is_full: bool = False) -> None:
        self._bytes = IN_MEMORY_BYTES * is_full

    def put(self, tensor: Tensor) -> Tensor:
        """Return the same values. The kernel may drop a mapped copy's pages when it needs room."""
        self._bytes += tensor.nbytes
        if self._bytes <= IN_MEMORY_BYTES or tensor.nbytes < _SMALL_BYTES:
            return tensor
        with tempfile.NamedTemporaryFile() as file:  # the mapping outlives its name
            file.write(tensor.contiguous().view(torch.uint8).numpy().data)
            file.flush()
            mapped = torch.from_file(file.name, shared=True, size=tensor.nbytes, dtype=torch.uint8)
        return mapped.view(tensor.dtype).view(tensor.shape)
