"""Ops across devices. Their operands are one tensor a device, then one signal buffer a device."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from maxparity.graph.data import ValueType
from maxparity.graph.numbers import Memory
from maxparity.graph.ops.table import op
from maxparity.records.graph import Evidence


def _groups(operands: tuple[Tensor | Memory, ...], size: int) -> list[list[Tensor]]:
    """Give each device the tensors of its group."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    size = size or len(tensors)
    return [tensors[device - device % size :][:size] for device in range(len(tensors))]


def _in_one_group(attributes: Mapping[str, Any], types: list[ValueType]) -> Evidence:
    return "stock" if 2 * attributes["group_size"] in (0, len(types)) else "read"


@op("distributed.broadcast", evidence="stock", moves=True)
def broadcast(x: Tensor, *signals: Memory, root: int) -> list[Tensor]:
    return [x] * len(signals)


@op("distributed.allreduce.sum", evidence=_in_one_group)
def allreduce(*operands: Tensor | Memory, group_size: int) -> list[Tensor]:
    return [torch.stack(group).sum(0) for group in _groups(operands, group_size)]


@op("distributed.allgather", evidence=_in_one_group, moves=True)
def allgather(*operands: Tensor | Memory, group_size: int) -> list[Tensor]:
    return [x for group in _groups(operands, group_size) for x in group]


@op("distributed.reducescatter.sum", evidence=_in_one_group)
def reducescatter(*operands: Tensor | Memory, axis: int, group_size: int) -> list[Tensor]:
    return [
        torch.stack(group).sum(0).tensor_split(len(group), axis)[device % len(group)]
        for device, group in enumerate(_groups(operands, group_size))
    ]


@op("distributed.scatter", evidence="read", moves=True)
def scatter(*operands: Tensor | Memory, root: int) -> list[Tensor]:
    return _groups(operands, 0)[0]


@op("mo.shard_and_stack", evidence="stock", moves=True)
def shard_and_stack(*tensors: Tensor, axis: int, shapes: list[tuple[int, ...]]) -> list[Tensor]:
    return list(torch.stack(tensors).chunk(len(shapes), axis + 1))
