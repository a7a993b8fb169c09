"""Ops that make a tensor of a given shape, or arrange one anew."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from maxparity.graph.numbers import widened
from maxparity.graph.ops.table import RunError, Shapes, op


@op("transfer", evidence="stock", moves=True)
def transfer(x: Tensor) -> Tensor:
    return x


@op("rebind_tensor_shape", evidence="kernel", moves=True)
def rebind(x: Tensor, *, shapes: Shapes, message: str = "") -> Tensor:
    if any(size not in (-1, found) for size, found in zip(shapes[0], x.shape, strict=True)):
        raise RunError(f"a tensor of shape {list(x.shape)} is not {list(shapes[0])}. {message}")
    return x


@op("reshape", evidence="kernel", moves=True)
def reshape(x: Tensor, *, shapes: Shapes, new_shape: Sequence[int] = ()) -> Tensor:
    return x.reshape(shapes[0])


@op("broadcast_to", evidence="kernel", moves=True)
def broadcast_to(
    x: Tensor, shape: Tensor | None = None, *, new_shape: Sequence[int] = ()
) -> Tensor:
    return x.expand(list(new_shape) if shape is None else shape.tolist())


@op("transpose", evidence="kernel", moves=True)
def transpose(x: Tensor, order: Tensor) -> Tensor:
    return x.permute(order.tolist())


@op("concat", evidence="kernel", moves=True)
def concat(*parts: Tensor, axis: int) -> Tensor:
    is_mixed = len({part.dtype for part in parts}) > 1  # some were only moved, and some computed
    return torch.cat(list(map(widened, parts)) if is_mixed else parts, axis)


@op("split", evidence="kernel", moves=True, by_rows=True)
def split(x: Tensor, sizes: Tensor, *, axis: int) -> Sequence[Tensor]:
    return x.tensor_split(sizes.cumsum(0)[:-1].tolist(), axis)


@op("tile", evidence="kernel", moves=True)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    return x.tile(repeats.tolist())


@op("repeat_interleave", evidence="kernel", moves=True)
def repeat_interleave(x: Tensor, repeats: Tensor, axis: Tensor) -> Tensor:
    return x.repeat_interleave(repeats.long(), int(axis))


@op("slice", evidence="kernel", moves=True, by_rows=True)
def slice_(
    x: Tensor,
    *bounds: Tensor,
    starts: Sequence[int] = (),
    stops: Sequence[int] = (),
    steps: Sequence[int] = (),
) -> Tensor:
    """The bounds are attributes where they are known while tracing, and else operands."""
    given = [bound.tolist() for bound in bounds] or [[*starts], [*stops], [*steps]]
    for axis, (start, stop, step) in enumerate(zip(*given, strict=True)):
        x = x[(slice(None),) * axis + (slice(start, stop, step),)]
    return x


@op("pad.constant", evidence="kernel", alone="fuses")
def pad_constant(x: Tensor, paddings: Tensor, value: Tensor) -> Tensor:
    return functional.pad(x, paddings.view(-1, 2).flip(0).flatten().tolist(), value=value.item())


@op("pad.repeat", evidence="kernel", moves=True)
def pad_repeat(x: Tensor, paddings: Tensor) -> Tensor:
    for axis, (before, after) in enumerate(paddings.view(-1, 2).tolist()):
        size = x.shape[axis]
        x = x.index_select(axis, torch.arange(-before, size + after).clamp(0, size - 1))
    return x


@op("pad.reflect", evidence="kernel", moves=True)
def pad_reflect(x: Tensor, paddings: Tensor) -> Tensor:
    for axis, (before, after) in enumerate(paddings.view(-1, 2).tolist()):
        last = x.shape[axis] - 1
        phase = torch.arange(-before, last + 1 + after) % max(2 * last, 1)
        x = x.index_select(axis, last - (phase - last).abs())
    return x


@op("linalg.band_part", evidence="kernel", alone="fuses")
def band_part(x: Tensor, lower: Tensor, upper: Tensor, exclude: Tensor) -> Tensor:
    below = torch.arange(x.shape[-2])[:, None] - torch.arange(x.shape[-1])
    inside = ((lower < 0) | (below <= lower)) & ((upper < 0) | (-below <= upper))
    return x.masked_fill(inside == exclude, 0)


@op("range", evidence="kernel", alone="fuses")
def range_(start: Tensor, stop: Tensor, step: Tensor, *, shapes: Shapes) -> Tensor:
    (count,) = shapes[0]
    if count < 0:  # a size that is known is filled, wherever `stop` is
        count = max(int(torch.ceil((stop - start).double() / step)), 0)
    return start + step * torch.arange(count, dtype=start.dtype)


@op("shape_to_tensor", evidence="kernel", alone="fuses")
def shape_to_tensor(*, shape: Sequence[int]) -> Tensor:
    return torch.tensor(shape, dtype=torch.long)
