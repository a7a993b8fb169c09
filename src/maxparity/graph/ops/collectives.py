"""Ops across devices. Their operands are one tensor a device, then one signal buffer a device."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from maxparity.graph.data import ValueType
from maxparity.graph.numbers import Memory, widened
from maxparity.graph.ops.norms import rms_norm
from maxparity.graph.ops.table import Use, op
from maxparity.records.evidence.kernels import RunLimit
from maxparity.records.graph import Evidence
from maxparity.records.remarks import Remark


def _groups(operands: tuple[Tensor | Memory, ...], size: int) -> list[list[Tensor]]:
    """Give each device the tensors of its group."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    size = size or len(tensors)
    return [tensors[device - device % size :][:size] for device in range(len(tensors))]


def _in_one_group(attributes: Mapping[str, Any], types: list[ValueType]) -> Evidence:
    return "stock" if 2 * attributes["group_size"] in (0, len(types)) else "read"


def _in_whole_vectors(use: Use) -> Remark | None:
    """Rows are shared out whole, and columns in vectors."""
    width, vector = use.size(0, -1), use.vector(0)
    return RunLimit.WHOLE_VECTORS.of(width=width, vector=vector) if width % vector else None


@op("distributed.broadcast", evidence="stock", moves=True, alone="compiles")
def broadcast(x: Tensor, *signals: Memory, root: int) -> list[Tensor]:
    return [x] * len(signals)


@op("distributed.allreduce.sum", evidence=_in_one_group, alone="compiles")
def allreduce(*operands: Tensor | Memory, group_size: int) -> list[Tensor]:
    return [torch.stack(group).sum(0) for group in _groups(operands, group_size)]


@op("distributed.allgather", evidence=_in_one_group, moves=True, alone="compiles")
def allgather(*operands: Tensor | Memory, group_size: int) -> list[Tensor]:
    return [x for group in _groups(operands, group_size) for x in group]


@op("distributed.reducescatter.sum", evidence=_in_one_group, limit=_in_whole_vectors)
def reducescatter(*operands: Tensor | Memory, axis: int, group_size: int) -> list[Tensor]:
    return [
        torch.stack(group).sum(0).tensor_split(len(group), axis)[device % len(group)]
        for device, group in enumerate(_groups(operands, group_size))
    ]


def _normed(
    parts: list[Tensor], weights: Sequence[Any], epsilon: float, offset: float
) -> list[Tensor]:
    """Return each device's norm, and then each one's input to it."""
    norm = partial(rms_norm, epsilon=epsilon, weight_offset=offset, multiply_before_cast=True)
    return [norm(*pair, declared=widened) for pair in zip(parts, weights, strict=True)] + parts


@op("composite.distributed.reduce_scatter_rms_norm", evidence="stock")
def reducescatter_and_norm(
    *operands: Any, epsilon: float, weight_offset: float, group_size: int, has_residual: bool
) -> list[Tensor]:
    """The norms' weights and the residuals follow the signal buffers."""
    count = len(operands) // 4
    parts = reducescatter(*operands[:count], axis=0, group_size=group_size)
    for device, residual in enumerate(operands[3 * count :] if has_residual else ()):
        parts[device] = parts[device] + residual.tensor_split(group_size)[device % group_size]
    return _normed(parts, operands[2 * count : 3 * count], epsilon, weight_offset)


@op("composite.distributed.allgather_rms_norm", evidence="read")
def allgather_and_norm(
    *operands: Any, epsilon: float, weight_offset: float, group_size: int
) -> list[Tensor]:
    count = len(operands) // 3
    parts = list(map(torch.cat, _groups(operands[:count], group_size)))
    return _normed(parts, operands[2 * count :], epsilon, weight_offset)


@op("distributed.scatter", evidence="read", moves=True, alone="compiles")
def scatter(*operands: Tensor | Memory, root: int) -> list[Tensor]:
    return _groups(operands, 0)[0]


@op("mo.shard_and_stack", evidence="stock", moves=True, alone="compiles")
def shard_and_stack(*tensors: Tensor, axis: int, shapes: list[tuple[int, ...]]) -> list[Tensor]:
    return list(torch.stack(tensors).chunk(len(shapes), axis + 1))
