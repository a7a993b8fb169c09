"""Rotary embeddings. A table has one row a position, with each angle's cosine and then its sine."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor

from maxparity.graph.ops.cache import KEYS, Cache, places
from maxparity.graph.ops.norms import rms_norm
from maxparity.graph.ops.table import Round, Use, op
from maxparity.records.evidence.kernels import CompileLimit
from maxparity.records.remarks import Remark

# If it is set, it receives the angles of each rotation, as [tokens, frequencies].
TURNED_BY: ContextVar[Callable[[Tensor], None] | None] = ContextVar("turned_by", default=None)


def table_rows(table: Tensor, position: Tensor) -> Tensor:
    """A kernel reads past the table's end unchecked. Here that gives NaN."""
    rows = table[position.clamp(max=len(table) - 1)]
    return rows.masked_fill((position >= len(table))[:, None], torch.nan)


def rotate(x: Tensor, angles: Tensor, interleaved: bool, first: bool) -> Tensor:
    """Turn [tokens, heads, width]. A narrow table turns the `first` columns, or else the last."""
    count = angles.shape[-1]
    before, turned, after = x.tensor_split([0, count] if first else [-count, x.shape[-1]], -1)
    cos, sin = angles[:, None, 0::2], angles[:, None, 1::2]
    if note := TURNED_BY.get():
        note(torch.atan2(sin, cos)[:, 0])
    a, b = (turned[..., 0::2], turned[..., 1::2]) if interleaved else turned.chunk(2, -1)
    pair = [a * cos - b * sin, a * sin + b * cos]
    turned = torch.stack(pair, -1).flatten(-2) if interleaved else torch.cat(pair, -1)
    return torch.cat([before, turned, after], -1)


@op("composite.rope.ragged", evidence="kernel")
def rope_ragged(
    x: Tensor,
    offsets: Tensor,
    starts: Tensor,
    table: Tensor,
    *,
    interleaved: bool,
    rope_first: bool,
) -> Tensor:
    return rotate(x, table_rows(table, places(offsets, starts, len(x))[1]), interleaved, rope_first)


@op("mo.rope.ragged.with_position_id", evidence="kernel")
def rope_at(
    x: Tensor, _offsets: Tensor, _starts: Tensor, table: Tensor, ids: Tensor, *, interleaved: bool
) -> Tensor:
    return rotate(x, table_rows(table, ids[0]), interleaved, first=False)


def _by_heads(table: Tensor, cache: Cache) -> Tensor:
    """These kernels take a row to be as wide as a head, whatever the table's shape says."""
    return table.flatten()[: table.numel() // cache.width * cache.width].view(-1, cache.width)


def _next_angles(table: Tensor, offsets: Tensor, cache: Cache, tokens: int) -> Tensor:
    return table_rows(_by_heads(table, cache), places(offsets, cache.lengths, tokens)[1])


def _angles_at(table: Tensor, ids: Tensor, sections: str) -> Tensor:
    """Each section of a head, which ends at the column named, has its own row of positions."""
    ends = torch.tensor([int(end) for end in sections.split("_") if end][:-1])
    section = torch.bucketize(torch.arange(table.shape[1]), ends, right=True)
    rows = torch.stack([table_rows(table, positions) for positions in ids])
    return rows.gather(0, section.expand(1, *rows.shape[1:]))[0]


def _split_store(
    qkv: Tensor,
    offsets: Tensor,
    cache: Cache,
    angles: Tensor,
    interleaved: bool,
    prepare: Callable[[Tensor], Sequence[Tensor]] | None = None,
) -> Tensor:
    heads = torch.unflatten(qkv, 1, (-1, cache.width))
    q, k, v = prepare(heads) if prepare else heads.tensor_split([-2 * cache.heads, -cache.heads], 1)
    cache.append(offsets, rotate(k, angles, interleaved, first=False), v)
    return rotate(q, angles, interleaved, first=False).flatten(1)


@op("mo.rope_split_store.ragged.paged", evidence="kernel")
def rope_split_store(
    qkv: Tensor, offsets: Tensor, table: Tensor, *operands: Any, interleaved: bool
) -> Tensor:
    cache = Cache(operands[:-1], operands[-1])
    angles = _next_angles(table, offsets, cache, len(qkv))
    return _split_store(qkv, offsets, cache, angles, interleaved)


def _whole_vectors(use: Use) -> Remark | None:
    ends = [int(end) for end in use.attributes["mrope_section"].split("_") if end]
    if use.architecture and any(end % use.vector(0) for end in ends):
        return CompileLimit.ROPE_SECTIONS.of(ends=ends, vector=use.vector(0))
    return None


@op("mo.rope_split_store.ragged.paged.with_position_id", evidence="stock", limit=_whole_vectors)
def rope_split_store_at(
    qkv: Tensor, offsets: Tensor, table: Tensor, *rest: Any, interleaved: bool, mrope_section: str
) -> Tensor:
    *paged, ids, layer = rest
    cache = Cache(paged, layer)
    angles = _angles_at(_by_heads(table, cache), ids, mrope_section)
    return _split_store(qkv, offsets, cache, angles, interleaved)


@op("mo.rope_split_store.ragged.paged.with_qk_norm", evidence="read")
def norm_rope_split_store(
    *operands: Any, interleaved: bool, eps_recip: int, k_eq_v: bool
) -> Tensor:
    """The values are normalised too, with no weight. With `k_eq_v` they come from the keys."""
    qkv, offsets, table, q_weight, k_weight, *paged, layer = operands
    cache = Cache(paged, layer)

    def normalised(heads: Tensor) -> list[Tensor]:
        heads = heads * (heads.square().mean(-1, keepdim=True) + 1 / eps_recip).rsqrt()
        q, rest = heads.tensor_split([-cache.heads * (1 if k_eq_v else 2)], 1)
        return [q * q_weight, rest[:, : cache.heads] * k_weight, rest[:, -cache.heads :]]

    angles = _next_angles(table, offsets, cache, len(qkv))
    return _split_store(qkv, offsets, cache, angles, interleaved, normalised)


@op("mo.fused_qk_rope.ragged.paged", evidence="kernel")
@op("mo.fused_qk_rope.ragged.paged.with_position_id", evidence="read")
def qk_rope(
    q: Tensor, offsets: Tensor, *operands: Any, interleaved: bool, mrope_section: str | None = None
) -> Tensor:
    """Turn the queries, and the keys that this pass has put in the cache."""
    *paged, table, layer = operands
    ids = None
    if mrope_section is not None:
        ids, table = table, paged.pop()
    cache = Cache(paged, layer)
    request, position = places(offsets, cache.lengths, len(q))
    angles = _angles_at(table, position[None] if ids is None else ids, mrope_section or "")
    turn = partial(rotate, angles=angles, interleaved=interleaved, first=not interleaved)
    cache.append(offsets, turn(cache.read(KEYS, request, position)))
    return turn(q)


@op("mo.fused_qk_rms_norm.ragged.paged", evidence="read")
def qk_norm(
    q: Tensor, offsets: Tensor, *operands: Any, multiply_before_cast: bool, declared: Round
) -> Tensor:
    *paged, q_weight, k_weight, epsilon, layer, weight_offset = operands
    cache = Cache(paged, layer)
    norm = partial(
        rms_norm,
        epsilon=float(epsilon),
        weight_offset=float(weight_offset),
        multiply_before_cast=multiply_before_cast,
        declared=declared,
    )
    keys = cache.read(KEYS, *places(offsets, cache.lengths, len(q)))
    cache.append(offsets, norm(keys, k_weight))
    return norm(q, q_weight)


@op("mo.fused_qk_rms_norm_rope.ragged.paged", evidence="read")
def qk_norm_rope(
    q: Tensor,
    offsets: Tensor,
    *operands: Any,
    interleaved: bool,
    multiply_before_cast: bool,
    declared: Round,
) -> Tensor:
    *paged, q_weight, k_weight, table, epsilon, layer, weight_offset = operands
    rest = [*paged, q_weight, k_weight, epsilon, layer, weight_offset]
    q = qk_norm(q, offsets, *rest, multiply_before_cast=multiply_before_cast, declared=declared)
    return qk_rope(declared(q), offsets, *paged, table, layer, interleaved=interleaved)
