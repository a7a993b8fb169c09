"""Ops that read or write at computed indices, and those that sort."""

from contextvars import ContextVar
from functools import partial

import torch
from torch import Tensor

from maxparity.graph.ops.table import RunError, op

_REDUCTIONS = {"add": "sum", "max": "amax", "min": "amin", "mul": "prod"}
# A GPU's kernels break ties in any way. Set, it shows which results depend on that.
LAST_FIRST = ContextVar("last first", default=False)


def _checked(indices: Tensor, size: int) -> Tensor:
    """Count negative indices from the end."""
    indices = indices.long()
    if (outside := indices[(indices < -size) | (indices >= size)]).numel():
        raise RunError(f"the index {int(outside[0])} is outside an axis of size {size}.")
    return indices % max(size, 1)


@op("gather", evidence="kernel", moves=True)
def gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return x[(slice(None),) * (axis % x.ndim) + (_checked(indices, x.shape[axis]),)]


@op("gather_nd", evidence="kernel", moves=True)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int) -> Tensor:
    batch = [
        torch.arange(size).view(-1, *[1] * (indices.ndim - 2 - axis))
        for axis, size in enumerate(x.shape[:batch_dims])
    ]
    return x[(*batch, *map(_checked, indices.unbind(-1), x.shape[batch_dims:]))]


@op("scatter", evidence="kernel")
def scatter(x: Tensor, updates: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return x.scatter(axis, _checked(indices, x.shape[axis]), updates)


def _scatter_reduce(how: str, x: Tensor, updates: Tensor, indices: Tensor, axis: Tensor) -> Tensor:
    return x.scatter_reduce(int(axis), _checked(indices, x.shape[int(axis)]), updates, how)


def _scatter_nd(how: str | None, x: Tensor, updates: Tensor, indices: Tensor) -> Tensor:
    """The last axis of `indices` addresses the first axes of `x`."""
    rows = torch.zeros(indices.shape[:-1], dtype=torch.long)
    for index, size in zip(indices.unbind(-1), x.shape, strict=False):
        rows = rows * size + _checked(index, size)
    flat = x.flatten(0, indices.shape[-1] - 1)
    updates = updates.reshape(rows.numel(), *flat.shape[1:])
    rows = rows.view(-1, *[1] * (flat.ndim - 1)).expand_as(updates)
    done = flat.scatter_reduce(0, rows, updates, how) if how else flat.scatter(0, rows, updates)
    return done.reshape(x.shape)


@op("mo.scatter_nd.skip_neg_indices", evidence="gpu")
def scatter_inside(x: Tensor, updates: Tensor, indices: Tensor) -> Tensor:
    """An update whose index lies outside is dropped."""
    sizes = torch.tensor(x.shape[: indices.shape[-1]])
    is_inside = ((indices >= -sizes) & (indices < sizes)).all(-1)
    return _scatter_nd(None, x, updates[is_inside], indices[is_inside])


op("scatter_nd", evidence="kernel")(partial(_scatter_nd, None))
for _name, _how in _REDUCTIONS.items():
    op(f"scatter.{_name}", evidence="kernel")(partial(_scatter_reduce, _how))
    op(f"scatter_nd.{_name}", evidence="kernel")(partial(_scatter_nd, _how))


def in_order(x: Tensor, axis: int, descending: bool = False) -> list[Tensor]:
    """Return the values and their indices. Of equal ones, the first comes first."""
    if not LAST_FIRST.get():
        return list(x.sort(dim=axis, descending=descending, stable=True))
    values, indices = x.flip(axis).sort(dim=axis, descending=descending, stable=True)
    return [values, x.shape[axis] - 1 - indices]


@op("top_k", evidence="kernel")
def top_k(x: Tensor, *, k: int, axis: int) -> list[Tensor]:
    return [part.narrow(axis, 0, k) for part in in_order(x, axis, descending=True)]


@op("bottom_k", evidence="kernel")
def bottom_k(x: Tensor, k: Tensor, axis: Tensor, _sorted: Tensor) -> list[Tensor]:
    return [part.narrow(int(axis), 0, int(k)) for part in in_order(x, int(axis))]


@op("mx.argsort", evidence="kernel")
def argsort(x: Tensor, *, ascending: bool) -> Tensor:
    return in_order(x, -1, descending=not ascending)[1]


@op("arg_nonzero", evidence="kernel")
def nonzero(x: Tensor) -> Tensor:
    return x.nonzero()
