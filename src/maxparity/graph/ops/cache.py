"""The paged KV cache, and the ops that only write it.

A batch is ragged: request `r` has the rows from `offsets[r]` to `offsets[r + 1]`, and they follow
the `lengths[r]` tokens that the cache already holds for it.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from maxparity.graph.numbers import Memory
from maxparity.graph.ops.norms import rms_norm
from maxparity.graph.ops.table import Round, op

KEYS, VALUES = 0, 1
# In a request that skips positions, those that it has run. The cache holds zeros at the others,
# and they need no memory.
HELD: ContextVar[Tensor | None] = ContextVar("held", default=None)


def places(offsets: Tensor, lengths: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """Return the request and the position of each row."""
    row = torch.arange(rows)
    request = (torch.bucketize(row, offsets, right=True) - 1).clamp(0, len(offsets) - 2)
    return request, row - offsets[request] + lengths[request]


class Cache:
    """One layer of a cache that is [pages, keys or values, layers, page size, heads, width].

    A kernel does not check its addresses. Here, a read outside the cache gives NaN. A quantised
    cache has three more operands, for a second cache that holds its scales.
    """

    def __init__(self, operands: Sequence[Any], layer: Tensor) -> None:
        blocks, stride, lengths, pages, *longest = operands[:6]
        self.lengths, self._pages = lengths.long(), pages.long()
        self.scales = None
        if operands[6:]:
            scales, scales_stride, pages = operands[6:]
            self.scales = Cache([scales, scales_stride, lengths, pages, *longest], layer)
        _, sides, self._layers, self._size, self.heads, self.width = blocks.shape
        row, packed = self.heads * self.width, sides * self._layers * self._size
        self._stride, rest = (packed, 0) if int(stride) < 0 else divmod(int(stride), row)
        if rest:
            raise NotImplementedError(f"a page stride of {int(stride)}")
        self._rows: Memory = blocks.view(-1, self.heads, self.width)
        self._layer = int(layer)

    def read(self, side: int, request: Tensor | int, position: Tensor) -> Tensor:
        if (held := HELD.get()) is None or isinstance(request, Tensor):  # the rows of this pass
            return self._read(side, request, position)
        is_held = torch.isin(position, held)
        values = torch.zeros(len(position), self.heads, self.width)
        values[is_held] = self._read(side, request, position[is_held]).float()
        return values

    def _read(self, side: int, request: Tensor | int, position: Tensor) -> Tensor:
        rows, is_inside = self._address(side, request, position)
        values = self._rows[rows * is_inside]
        if self.scales:
            scales = self.scales._read(side, request, position)
            values = values * scales.repeat_interleave(self.width // self.scales.width, -1)
        return (
            values if is_inside.all() else values.masked_fill(~is_inside[:, None, None], torch.nan)
        )

    def write(self, side: int, request: Tensor, position: Tensor, x: Tensor) -> None:
        rows, is_inside = self._address(side, request, position)
        self._rows[rows[is_inside]] = x.reshape(len(rows), self.heads, self.width)[is_inside]

    def append(self, offsets: Tensor, *sides: Tensor) -> None:
        """Write the keys of a batch, and its values if they are given."""
        for side, x in enumerate(sides):
            self.write(side, *places(offsets, self.lengths, len(x)), x)

    def positions(self, offsets: Tensor, slots: Tensor) -> Tensor:
        """Turn each row's `page * page size + offset` into positions, or -1 in another's page."""
        pages = self._pages[places(offsets, self.lengths, len(slots))[0]]
        is_held = (slots // self._size)[..., None] == pages[:, None]
        positions: Tensor = is_held.byte().argmax(-1) * self._size + slots % self._size
        return positions.masked_fill(~is_held.any(-1), -1)

    def _address(self, side: int, request: Tensor | int, position: Tensor) -> tuple[Tensor, Tensor]:
        column, columns = position // self._size, self._pages.shape[1]
        start = self._pages[request, column.clamp(max=columns - 1)] * self._stride
        rows = start + (side * self._layers + self._layer) * self._size + position % self._size
        return rows, (column < columns) & (rows < self._rows.shape[0])


def in_use(blocks: Tensor, stride: Tensor, table: Tensor, layers: int) -> list[Tensor]:
    """Cut a cache to the pages that its table names, and to its first layers."""
    size = blocks[0].numel()
    pages = blocks.flatten().unfold(0, size, size if int(stride) < 0 else int(stride))
    used, renumbered = torch.unique(table.clamp(max=len(pages) - 1), return_inverse=True)
    cut = torch.unflatten(pages, 1, blocks.shape[1:])[:, :, :layers][used]
    return [cut, stride.clamp(max=cut[0].numel()), renumbered]


@op("mo.kv_cache.store.paged.ragged", evidence="kernel")
def store(x: Tensor, *operands: Any, key_or_value: int) -> None:
    blocks, stride, lengths, pages, offsets, longest_prompt, longest, layer = operands
    cache = Cache([blocks, stride, lengths, pages, longest_prompt, longest], layer)
    cache.write(key_or_value, *places(offsets, lengths, len(x)), x)


@op("mo.kv_cache.store_k_scales.paged.ragged", evidence="stock")
def store_scales(x: Tensor, *operands: Any, quantization_granularity: int) -> None:
    _blocks, _stride, lengths, _pages, offsets, *longest, scales, stride, pages, layer = operands
    Cache([scales, stride, lengths, pages, *longest], layer).append(offsets, x)


def split_and_store(qkv: Tensor, offsets: Tensor, cache: Cache) -> Tensor:
    """Write the keys and values, and return the queries."""
    width = cache.heads * cache.width
    q, k, v = qkv.tensor_split([-2 * width, -width], -1)
    cache.append(offsets, k, v)
    return q


@op("mo.fused_qkv_matmul.ragged.paged", "mo.fused_qkv_matmul.ragged.paged.bias", evidence="kernel")
def qkv_matmul(x: Tensor, offsets: Tensor, weight: Tensor, *operands: Any) -> Tensor:
    layer, *bias = operands[6:]
    return split_and_store(x @ weight.T + sum(bias), offsets, Cache(operands[:6], layer))


@op("mo.kv_matmul.ragged.paged", "mo.k_matmul.ragged.paged", evidence="kernel")
def kv_matmul(x: Tensor, offsets: Tensor, weight: Tensor, *operands: Any) -> None:
    cache = Cache(operands[:-1], operands[-1])
    cache.append(offsets, *torch.split(x @ weight.T, cache.heads * cache.width, -1))


def _define_norm(kind: str, side: int) -> None:
    @op(kind, evidence="kernel")
    def norm_new_entries(
        *operands: Any,
        epsilon: float,
        weight_offset: float,
        multiply_before_cast: bool,
        per_head_norm: bool,
        declared: Round,
    ) -> None:
        """A weight that is narrower than a head, or than a token, normalises the first columns."""
        *paged, weight, layer, rows, offsets = operands
        cache = Cache(paged, layer)
        where = places(offsets, cache.lengths, int(rows))
        x = cache.read(side, *where)
        x = x if per_head_norm else x.flatten(1)
        x[..., : len(weight)] = rms_norm(
            x[..., : len(weight)],
            weight,
            epsilon=epsilon,
            weight_offset=weight_offset,
            multiply_before_cast=multiply_before_cast,
            declared=declared,
        )
        cache.write(side, *where, x)


_define_norm("mo.rms_norm_kv_cache.ragged.paged", KEYS)
_define_norm("mo.rms_norm_value_cache.ragged.paged", VALUES)
