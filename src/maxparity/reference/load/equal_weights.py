"""Finds tensors that hold the same values, so that no check can see one in another's place."""

from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor

from maxparity.reference.load.structure import Structure

_SAMPLED = 16  # values, which tell most tensors apart without reading them


def equal_weights(structure: Structure) -> list[list[str]]:
    """Return groups of names. Tied weights are one tensor, which counts once."""
    alike: dict[object, list[tuple[Tensor, list[str]]]] = defaultdict(list)
    seen = set()
    for name, tensor in _tensors(structure):
        if tensor.numel() and tensor.data_ptr() not in seen:
            seen.add(tensor.data_ptr())
            sample = tensor.flatten()[:: -(-tensor.numel() // _SAMPLED)].float().tolist()
            groups = alike[tensor.shape, tensor.dtype, *sample]
            if names := next((own for first, own in groups if torch.equal(first, tensor)), None):
                names.append(name)
            else:
                groups.append((tensor, [name]))
    return [names for groups in alike.values() for _, names in groups if len(names) > 1]


def _tensors(structure: Structure) -> Iterator[tuple[str, Tensor]]:
    """Yield what a checkpoint stores, and a stack of experts one by one."""
    for site, module in structure.modules.items():
        for leaf, tensor in module.state_dict().items():
            if "." in leaf or not tensor.is_floating_point():
                continue
            if site.endswith("experts") and tensor.ndim > 1:
                yield from ((f"{site}.{at}.{leaf}", own) for at, own in enumerate(tensor))
            else:
                yield f"{site}.{leaf}", tensor
