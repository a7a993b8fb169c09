"""Runs the port's weight adapter on the names of all of a model's layers.

Each layer gets seeded tensors of its own. What the adapter makes of them in the place of an early
layer, it must make of them in their own place too.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from max.driver import Buffer
from max.dtype import DType
from max.graph.weights import SafetensorWeights, WeightData
from max.pipelines import PipelineConfig
from safetensors.torch import load_file
from torch import Tensor
from transformers import PreTrainedConfig

from maxparity.candidate.max_pipeline.internals import weights_in_memory
from maxparity.candidate.traced.tracing.adapter_lines import AdapterCall
from maxparity.candidate.traced.tracing.program import to_torch
from maxparity.compare.match.identify import layer_of
from maxparity.miniature.shrinking import count_layers, names_kept
from maxparity.patching import Patches
from maxparity.records.miniature import Misplaced, WholeModel
from maxparity.records.sites import family

_SAMPLED = 4096  # values of a tensor that its digest covers
_DIGITS = re.compile(r"\d+")
Digests = dict[str, tuple[Any, ...]]  # by name


class LaterLayers:
    def __init__(self, call: AdapterCall, folder: Path, whole: WholeModel) -> None:
        self._call, self._whole = call, whole
        tensors = load_file(folder / whole.tensors)
        count = count_layers(whole.small)
        self._outer = {name: tensors[name] for name in names_kept(tensors, 0, count)}
        self._layers = {name: own for name, own in tensors.items() if name not in self._outer}
        self._pools = {name: _pool(own, len(whole.stand_ins)) for name, own in self._layers.items()}

    def misplaced(self) -> list[Misplaced]:
        known = {at: like for at, like in enumerate(self._whole.stand_ins) if like is not None}
        with self._configured(self._whole.small):
            plain = self._run(self._layers)
            made = {}
            for at, like in known.items():
                found = self._run(self._layers | self._tensors(at, like))
                made[at] = {name: own for name, own in found.items() if own != plain.get(name)}
        with self._configured(self._whole.small | self._whole.deep):
            found = self._run(
                {
                    _renumbered(name, at): tensor
                    for at, like in known.items()
                    for name, tensor in self._tensors(at, like).items()
                }
            )
        return list(_misplaced(made, known, found))

    def _tensors(self, at: int, like: int) -> dict[str, Tensor]:
        """Each layer views its pool from another start, so that all of them take little memory."""
        return {
            name: self._pools[name][at + 1 : at + 1 + own.numel()].view(own.shape)
            for name, own in self._layers.items()
            if layer_of(name) == str(like)
        }

    def _run(self, layers: Mapping[str, Tensor]) -> Digests:
        tensors = {**self._outer, **layers}
        weights = weights_in_memory({name: _buffer(tensor) for name, tensor in tensors.items()})
        adapted = self._call.adapter(dict(weights.items()), *self._call.args, **self._call.kwargs)
        return {name: _digest(own) for name, own in adapted.items()}

    @contextmanager
    def _configured(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Change transformers' config, whether the adapter is given it or the pipeline's."""
        with Patches() as patches:
            for given in (*self._call.args, *self._call.kwargs.values()):
                own = given.model.huggingface_config if isinstance(given, PipelineConfig) else given
                if isinstance(own, PreTrainedConfig):
                    patches.update(vars(own.get_text_config()), settings)
            yield


def _misplaced(
    made: dict[int, Digests], like: dict[int, int], found: Digests
) -> Iterator[Misplaced]:
    names = {digest: name for name, digest in found.items()}
    layers = {digest: at for at in made for digest in made[at].values()}
    if all(layer_of(name) == str(like[at]) for at in made for name in made[at]):
        wanted = {(at, name): _renumbered(name, at) for at in made for name in made[at]}
    else:
        wanted = _in_order(made, found)
    for (at, early), name in wanted.items():
        if found.get(name) != made[at][early]:
            holds = layers.get(found.get(name, ()))
            yield Misplaced(
                layer=at,
                name=name,
                early=early,
                is_missing=name not in found,
                holds=None if holds == at else holds,
                found_as=names.get(made[at][early]),
            )


def _renumbered(name: str, layer: int) -> str:
    return family(name).replace("*", str(layer), 1)


def _in_order(made: dict[int, Digests], found: Digests) -> dict[tuple[int, str], str]:
    """A port that numbers its layers in its own way must still keep their order."""

    def numbers(name: str) -> list[int]:
        return list(map(int, _DIGITS.findall(name)))

    left: dict[str, list[str]] = defaultdict(list)
    for name in sorted(found, key=numbers, reverse=True):
        left[_DIGITS.sub("*", name)].append(name)
    wanted = {}
    for at, digests in made.items():
        for name in sorted(digests, key=numbers):
            pattern = _DIGITS.sub("*", name)
            wanted[at, name] = left[pattern].pop() if left[pattern] else pattern
    return wanted


def _pool(tensor: Tensor, layers: int) -> Tensor:
    """Append a value for each layer. Even a single scale then differs from layer to layer."""
    flat = tensor.flatten()
    more = flat.repeat(-(-layers // len(flat)))[:layers]
    if flat.is_floating_point() and flat.itemsize > 1:
        more = more * (1 + torch.arange(1, layers + 1) / 64).to(flat.dtype)
    return torch.cat([flat, more])


def _buffer(tensor: Tensor) -> Any:
    """DLPack does not carry every narrow type, so the bytes go through it."""
    raw = Buffer.from_dlpack(tensor.reshape(-1).view(torch.uint8))
    return raw.view(DType[str(tensor.dtype).removeprefix("torch.")], list(tensor.shape))


def _digest(weight: Any) -> tuple[Any, ...]:
    if isinstance(weight, SafetensorWeights):
        weight = weight.data()
    # MAX takes a read-only array itself, though not through a WeightData's DLPack.
    tensor = to_torch(weight.data if isinstance(weight, WeightData) else weight)
    sample = tensor.flatten()[:: tensor.numel() // _SAMPLED | 1].contiguous()
    return tensor.shape, tensor.dtype, zlib.crc32(sample.view(torch.uint8).numpy())
