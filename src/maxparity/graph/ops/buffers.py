"""Ops on mutable buffers."""

import torch
from torch import Tensor

from maxparity.graph.numbers import Memory
from maxparity.graph.ops.table import Shapes, op


@op("buffer.create", evidence="kernel", alone="fuses")
def create(*, shapes: Shapes, init_value: float = torch.nan) -> Tensor:
    """Without a first value it holds NaN, so that a read before any write shows."""
    return torch.full(shapes[0], init_value, dtype=torch.float64)


@op("mutable.load", evidence="kernel", alone="fuses")
def load(buffer: Memory) -> Tensor:
    return buffer[...].clone()


@op("mutable.store", evidence="kernel", alone="fuses")
def store(buffer: Memory, x: Tensor) -> None:
    buffer[...] = x


@op("mutable.store.slice", evidence="kernel", alone="fuses")
def store_slice(buffer: Memory, x: Tensor, starts: Tensor, stops: Tensor, steps: Tensor) -> None:
    buffer[tuple(map(slice, starts.tolist(), stops.tolist(), steps.tolist()))] = x
