"""Latent attention. The cache has one head, which holds a token's latent and then its rotary key.

A prompt expands the latents to keys and values. A step takes the queries into the latent space.
"""

from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from maxparity.graph.ops.attention import over_cache
from maxparity.graph.ops.cache import KEYS, Cache, places
from maxparity.graph.ops.float8 import block_float8, scaled, through_float8
from maxparity.graph.ops.norms import rms_norm
from maxparity.graph.ops.rope import rotate, table_rows
from maxparity.graph.ops.table import Round, Shapes, Use, op
from maxparity.records.evidence.kernels import CompileLimit, RunLimit
from maxparity.records.remarks import Remark

LONGEST_STEP = 8  # a batch with no longer request takes the way of a step


@op("mo.mla.prefill.ragged.plan", evidence="stock", alone="compiles")
def plan(offsets: Tensor, *operands: Any, shapes: Shapes) -> list[Tensor]:
    """Cut all keys of a batch into chunks: where each request's lie in one, and in the cache."""
    *paged, layer, size = operands
    ends = functional.pad((Cache(paged, layer).lengths + offsets.diff()).cumsum(0), (1, 0))
    firsts = torch.arange(shapes[0][0])[:, None] * size
    rows = (ends - firsts).clamp(0, int(size))
    return [rows, (firsts - ends).clamp(min=0), torch.where(rows[:, -1] > 0, rows[:, -1], -1)]


def _attend(
    kind: list[str],
    *operands: Any,
    mask_str: str,
    declared: Round,
    exact: bool,
    n_scale_granularity: int = 0,
    k_scale_granularity: int = 0,
    physical_indices: bool = False,
    has_topk_lengths: bool = True,
    has_attn_sink: bool = True,
    attn_sink_inert: bool = False,
) -> Tensor:
    """`kind` has the words of the op's name, which say what the operands are."""
    rest = list(operands)

    def take(count: int) -> list[Any]:
        return [rest.pop(0) for _ in range(count)]

    q, new, offsets, table, gamma = take(5)
    planned = take(3 * ("prefill" in kind))
    weights = take(1 + ("prefill" in kind) + ("decode" in kind))
    *paged, layer, scale, epsilon = take(9)
    if "fp8" in kind:
        block = n_scale_granularity, k_scale_granularity
        weights = [scaled(*pair, *block) for pair in zip(weights, take(len(weights)), strict=True)]
    cache, rank, chosen, sinks = Cache(paged, layer), len(gamma), None, None
    if "sparse" in kind:
        _launch_sizes, chosen, counts, sinks, _partitions, lag = take(6)
        if lag:
            raise NotImplementedError("keys that were chosen for an earlier token")
        chosen = cache.positions(offsets, chosen) if physical_indices else chosen
        if has_topk_lengths:
            counts = counts[places(offsets, cache.lengths, len(q))[0], None]
            chosen = chosen.masked_fill(torch.arange(chosen.shape[1]) >= counts, -1)
        sinks = sinks.expand(q.shape[1]) if has_attn_sink and not attn_sink_inert else None

    def narrow(x: Tensor) -> Tensor:
        return through_float8(x, k_scale_granularity) if "fp8" in kind and not exact else x

    angles = table_rows(table, places(offsets, cache.lengths, len(q))[1])
    latent = rms_norm(
        new[:, :rank],
        gamma,
        epsilon=float(epsilon),
        weight_offset=0,
        multiply_before_cast=False,
        declared=declared,
    )
    key = rotate(new[:, None, rank:], angles, interleaved=True, first=False)
    cache.append(offsets, torch.cat([latent[:, None], key], -1))
    plain, turned = q.tensor_split([-key.shape[-1]], -1)
    turned = declared(rotate(turned, angles, interleaved=True, first=False))
    run = partial(over_cache, offsets, cache, scale, mask_str, -1, chosen, sinks)

    def expanded(request: int, keys: Tensor) -> tuple[Tensor, Tensor]:
        latents, shared = cache.read(KEYS, request, keys)[:, 0].tensor_split([rank], -1)
        if (keys >= planned[0].diff()[request]).any():  # the kernel takes one chunk only
            latents = torch.full_like(latents, torch.nan)
        k, v = (
            declared(narrow(latents) @ w.reshape(-1, rank).T) for w in (weights[0], weights[-1])
        )
        k, v = (torch.unflatten(x, 1, (q.shape[1], -1)) for x in (k, v))
        return torch.cat([k, shared[:, None].expand(-1, q.shape[1], -1)], -1), v

    def compressed(request: int, keys: Tensor) -> tuple[Tensor, Tensor]:
        entries = cache.read(KEYS, request, keys)
        return entries, entries[..., :rank]

    def by_head(x: Tensor, weight: Tensor) -> Tensor:
        return declared(narrow(x).transpose(0, 1) @ weight.mT).transpose(0, 1)

    if "decode" not in kind or (planned and int(paged[4]) > LONGEST_STEP):
        return run(torch.cat([plain, turned], -1), expanded, weights[-1].shape[1])
    found = run(torch.cat([by_head(plain, weights[-2]), turned], -1), compressed, rank)
    return by_head(declared(found), weights[-1])


def _limit(kind: list[str], use: Use) -> Remark | None:
    """Before Blackwell, a step takes its heads in tiles of 32, or as one tile of 16."""
    heads, width = use.size(0, 1), use.size(1, 1)
    if "sparse" in kind and use.generation not in (0, 10):
        return CompileLimit.SPARSE_NEEDS_BLACKWELL.of()
    if width not in (512, 576):
        return CompileLimit.LATENT_WIDTH.of(width=width)
    if "fp8" in kind and (limit := block_float8(use)):
        return limit
    is_misfit = "decode" in kind and use.generation not in (0, 10) and heads < 32 and heads != 16
    return RunLimit.LATENT_HEADS.of(heads=heads) if is_misfit else None


_VARIANTS = ("", ".fp8", ".sparse", ".fp8.sparse")
_IN_STOCK = (
    "prefill.decode.paged",
    "prefill.decode.paged.fp8",
    "prefill.decode.paged.fp8.sparse",
    "decode.paged.fp8.sparse",
)

for _ways, _more in product(("prefill", "decode", "prefill.decode"), _VARIANTS):
    _name = f"{_ways}.paged{_more}"
    op(
        f"mo.mla.graph.{_name}",
        evidence="stock" if _name in _IN_STOCK else "read",
        neutral=("m_scale_granularity", "indices_stride"),
        rounds="values of 8 bits or fewer" if "fp8" in _more else None,
        limit=partial(_limit, _name.split(".")),
    )(partial(_attend, _name.split(".")))


@op("mo.mla.indexer.ragged.float8.paged", evidence="read", alone="compiles")
@op("mo.mla.indexer.ragged.float8.paged.remap", evidence="stock", alone="compiles")
def choose_keys(
    q: Tensor,
    weights: Tensor,
    offsets: Tensor,
    *operands: Any,
    num_heads: int,
    depth: int,
    k: int,
    quantization_granularity: int,
    mask_str: str,
    kpool: int = 1,
    write_logical: bool = True,
) -> list[Tensor]:
    """Return the positions of each token's `k` best keys, and their rows in another cache.

    A key's score is the weighted sum, over the heads, of its positive products with the query.
    """
    if kpool != 1 or mask_str not in ("causal", "null"):
        raise NotImplementedError("pooled keys, or another mask")
    cache, other = Cache(operands[:9], operands[9]), operands[10:]
    requests, positions = places(offsets, cache.lengths, len(q))
    chosen = torch.full((len(q), k), -1)
    for request in sorted(set(requests.tolist())):
        rows = requests == request
        keys = torch.arange(int(positions[rows].max()) + 1)
        products = (q[rows] @ cache.read(KEYS, request, keys)[:, 0].T).relu()
        scores = (weights[rows, :, None] * products).sum(1)
        is_hidden = (keys > positions[rows, None]) & (mask_str == "causal")
        best = scores.masked_fill(is_hidden, -torch.inf).topk(min(k, len(keys))).indices
        chosen[rows, : best.shape[1]] = best.masked_fill(is_hidden.gather(1, best), -1)
    if not other:
        return [chosen]
    size, pages = other[0].shape[3], other[1]
    physical = pages[requests[:, None], chosen.clamp(min=0) // size] * size + chosen % size
    return [chosen if write_logical else chosen[:0], physical.masked_fill(chosen < 0, -1)]
