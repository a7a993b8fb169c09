"""Gives seeded tensors the names, types and axes that the real checkpoint has."""

import re
from difflib import SequenceMatcher
from typing import Any

import torch

from maxparity.miniature.headers import StoredAs, numbers_of, pattern_of

Tensors = dict[str, Any]

_FLOATS = {"F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16}
_PACKED = {r"\.(qweight|weight_packed)$": ".weight", r"_blocks$": ""}
_LEAST_LIKENESS = 0.6


def unpacked(real: StoredAs) -> StoredAs:
    """Return the names as they were before quantising. Only a plain tensor keeps its header."""
    found = {}
    for pattern, header in real.items():
        for end, plain in _PACKED.items():
            pattern = re.sub(end, plain, pattern)
        found[pattern] = header if header.get("dtype") in _FLOATS else {}
    return found


def conformed(tensors: Tensors, real: StoredAs, hidden: tuple[int, int]) -> Tensors:
    """`hidden` is the hidden size of the miniature, and that of the real model."""
    real = unpacked(real)
    new_names = _new_names({pattern_of(name): tensor for name, tensor in tensors.items()}, real)
    found = {}
    for name, tensor in tensors.items():
        pattern = new_names.get(pattern_of(name), pattern_of(name))
        if header := real.get(pattern):
            tensor = tensor.to(_FLOATS[header["dtype"]])
            tensor = tensor.mT if _is_turned(tensor.shape, header["shape"], hidden) else tensor
        found[pattern.format(*numbers_of(name))] = tensor
    return found


def spare(tensors: Tensors, real: StoredAs) -> Tensors:
    """Return what the checkpoint holds beside the model: tied copies, and single scales."""
    held, found = {pattern_of(name) for name in tensors}, {}
    for pattern, header in real.items():
        if pattern in held or header.get("dtype") not in _FLOATS:
            continue
        twins = [name for name in tensors if real.get(name) == header]
        if "{}" not in pattern and len(header["shape"]) == 2 and len(twins) == 1:
            found[pattern] = tensors[twins[0]].clone()
        elif header["shape"] in ([], [1]) and "scale" in pattern.rpartition(".")[2]:
            holder = pattern.rpartition(".")[0]
            one = torch.ones(header["shape"], dtype=_FLOATS[header["dtype"]])
            for name in (name for name in tensors if pattern_of(name).startswith(f"{holder}.")):
                found[pattern.format(*numbers_of(name))] = one.clone()
    return found


def _new_names(own: Tensors, real: StoredAs) -> dict[str, str]:
    """Pair the names that only one side has, the most alike first."""
    pairs = [
        (SequenceMatcher(None, ours, theirs).ratio(), ours, theirs)
        for ours in own.keys() - real.keys()
        for theirs in real.keys() - own.keys()
        if _outline(ours) == _outline(theirs)
        and len(real[theirs].get("shape", own[ours].shape)) == own[ours].ndim
    ]
    found: dict[str, str] = {}
    for likeness, ours, theirs in sorted(pairs, reverse=True):
        if likeness >= _LEAST_LIKENESS and ours not in found and theirs not in found.values():
            found[ours] = theirs
    return found


def _outline(pattern: str) -> tuple[int, str]:
    return pattern.count("{}"), pattern.rpartition(".")[2]


def _is_turned(own: list[int], real: list[int], hidden: tuple[int, int]) -> bool:
    """Say whether a stack of experts has the hidden size on the other axis."""
    ours, theirs = ([n == size for n in s[1:]] for s, size in zip((own, real), hidden, strict=True))
    return len(own) == len(real) == 3 and ours != theirs and ours == theirs[::-1]
