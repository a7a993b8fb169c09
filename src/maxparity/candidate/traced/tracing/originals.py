"""Finds the values that a 16-bit tensor was rounded from, for the exact evaluation."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

import torch
from safetensors.torch import load_file
from torch import Tensor

from maxparity.compare.match.identify import layer_of
from maxparity.graph.numbers import NARROW_DTYPES, may_be_rounded
from maxparity.records.plan import ModelFiles

_SAMPLED = 512  # values, by which a tensor is looked up


class Originals:
    """Tensors, found by what rounding makes of them."""

    def __init__(self) -> None:
        self._found: dict[tuple[int, torch.dtype, bytes], list[Tensor]] = defaultdict(list)

    def add(self, original: Tensor, dtype: torch.dtype, narrow: Tensor | None = None) -> None:
        """`narrow` is what stands for it, if that is not simply its rounding."""
        self._found[_key(original if narrow is None else narrow, dtype)].append(original)

    def candidates(self, narrow: Tensor) -> list[Tensor]:
        return self._found.get(_key(narrow, narrow.dtype), [])

    def restore(self, narrow: Tensor) -> Tensor | None:
        return next((found.reshape(narrow.shape) for found in self.candidates(narrow)[::-1]), None)


def _key(tensor: Tensor, dtype: torch.dtype) -> tuple[int, torch.dtype, bytes]:
    sample = tensor.flatten()[:: tensor.numel() // _SAMPLED + 1].to(dtype).contiguous()
    return tensor.numel(), dtype, sample.view(torch.uint8).numpy().tobytes()


def _rounds_to(original: Tensor, narrow: Tensor) -> bool:
    bits = (x.flatten().view(torch.uint8) for x in (original.to(narrow.dtype), narrow))
    return torch.equal(*bits)


class ExactWeights:
    """Sorts the bound weights: the checkpoint's own, rounded on the way, or of unknown making."""

    def __init__(self, model: ModelFiles, casts: Originals, bound: Mapping[str, Tensor]) -> None:
        self._model, self._casts, self._bound = model, casts, bound
        self._taken: set[int] = set()  # addresses of the checkpoint's tensors that were found
        self.values: dict[str, Tensor] = {}
        self.restored: set[str] = set()
        unsure = [name for name, weight in bound.items() if not self._place(name, weight)]
        self.rounded = set(self._not_rearranged(unsure))  # even the exact values may be

    def _place(self, name: str, weight: Tensor) -> bool:
        """Find the weight's exact values, and say whether they surely are that."""
        self.values[name] = weight
        if weight.dtype == torch.float8_e4m3fn and weight.numel():
            same = [x for x in self._originals.candidates(weight) if _rounds_to(x, weight)]
            self._taken.update(x.data_ptr() for x in same)
            return bool(same)
        if weight.dtype not in NARROW_DTYPES or not weight.numel():
            return True
        for originals in (self._originals, self._casts):
            for original in originals.candidates(weight):
                if _rounds_to(original, weight) and self._adopt(name, original, originals):
                    # A cast of a wider checkpoint's weight may have come after an earlier one.
                    is_same = self._model.stored_dtype == str(weight.dtype).removeprefix("torch.")
                    return originals is self._originals or is_same
        return not may_be_rounded(weight)

    def _adopt(self, name: str, original: Tensor, originals: Originals) -> bool:
        weight = self._bound[name]
        self._taken.add(original.data_ptr())
        if original.dtype == weight.dtype or torch.equal(original.flatten(), weight.flatten()):
            return originals is self._originals  # a cast that lost nothing tells nothing
        self.values[name] = original.reshape(weight.shape)
        self.restored.add(name)
        return True

    def _not_rearranged(self, names: list[str]) -> Iterator[str]:
        """A layer's weights are not rounded if its unused tensors hold each of their values."""
        layers: dict[tuple[str, torch.dtype], list[str]] = defaultdict(list)
        for name in names:
            layers[layer_of(name), self._bound[name].dtype].append(name)
        for (layer, dtype), group in layers.items():
            weights = [self._bound[name] for name in group]
            spare = [
                tensor
                for name, tensor in self.checkpoint.items()
                if layer_of(name) == layer and tensor.dtype == dtype
                if tensor.data_ptr() not in self._taken
            ]
            if (_counts(weights) > _counts(spare)).any():
                yield from group

    @cached_property
    def checkpoint(self) -> dict[str, Tensor]:
        files = [self._model.path / n for n in self._model.files if n.endswith(".safetensors")]
        return {name: tensor for file in files for name, tensor in load_file(file).items()}

    @cached_property
    def _originals(self) -> Originals:
        found = Originals()
        for tensor in self.checkpoint.values():
            if tensor.is_floating_point():
                for dtype in NARROW_DTYPES if tensor.itemsize > 1 else [tensor.dtype]:
                    found.add(tensor, dtype)
        return found


def _counts(tensors: list[Tensor]) -> Tensor:
    """Count each value but zero, which may be padding."""
    counts = torch.zeros(1 << 16, dtype=torch.long)
    for tensor in tensors:
        bits = tensor.flatten().view(torch.uint16 if tensor.itemsize == 2 else torch.uint8)
        for part in torch.split(bits, 1 << 24):
            counts += part.int().bincount(minlength=1 << 16)
    return counts[1:]
