"""Holds what a pass leaves, such as every layer's taps, in mapped files once it is much."""

import tempfile
from pathlib import Path

import torch
from torch import Tensor

from maxparity.store.dumps.tensors import Array

BUDGET_BYTES = 256 << 20
_SMALL_BYTES = 1 << 16  # not worth a file


class Spill:
    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._bytes = folder, 0

    def keep(self, tensor: Tensor) -> Tensor:
        """Return the same values. The kernel may drop a mapped copy's pages when it needs room."""
        self._bytes += tensor.nbytes
        if self._bytes <= BUDGET_BYTES or tensor.nbytes < _SMALL_BYTES:
            return tensor
        with tempfile.NamedTemporaryFile(dir=self._folder) as file:  # the mapping outlives its name
            file.write(tensor.contiguous().view(torch.uint8).numpy().data)
            file.flush()
            mapped = torch.from_file(file.name, shared=True, size=tensor.nbytes, dtype=torch.uint8)
        return mapped.view(tensor.dtype).view(tensor.shape)

    def keep_array(self, array: Array) -> Array:
        return self.keep(torch.from_numpy(array)).numpy()
