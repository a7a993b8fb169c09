"""Attention, with a paged cache and without. Query head `h` uses KV head `h // group`."""

import math
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from maxparity.graph.data import ValueType
from maxparity.graph.ops.cache import HELD, KEYS, VALUES, Cache
from maxparity.graph.ops.table import Use, op
from maxparity.records.evidence.kernels import CompileLimit
from maxparity.records.graph import Evidence
from maxparity.records.remarks import Remark

QUERIES_AT_ONCE = ContextVar("queries at once", default=256)
CPU_KEY_BLOCK = 128  # the CPU's kernel adds a sink to the sum once for each such block of keys

# Whether the query at position q sees the key at position k, given the window's size.
MASKS: dict[str, Callable[[Tensor, Tensor, int], Tensor]] = {
    "null": lambda q, k, _: (q >= 0) & (k >= 0),
    "causal": lambda q, k, _: k <= q,
    "chunked_causal": lambda q, k, size: (k <= q) & (k // size == q // size),
    "sliding_window_causal": lambda q, k, size: (k <= q) & (q - k < size),
    "sliding_window_noncausal": lambda q, k, size: q - k < size,
}


def attend(
    q: Tensor, k: Tensor, v: Tensor, seen: Tensor, scale: Tensor, sinks: Tensor | None = None
) -> Tensor:
    """Take [tokens, heads, width]. `sinks` is [heads, tokens]: one more score, with no value."""
    grouped = torch.unflatten(q, 1, (k.shape[1], -1)).permute(1, 2, 0, 3)
    scores = (grouped.flatten(1, 2) @ k.permute(1, 2, 0)).view(q.shape[1], len(q), len(k)) * scale
    scores = scores.masked_fill(~seen, -torch.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks[..., None].expand(len(scores), len(q), 1)], -1)
    weights = scores.softmax(-1)[..., : len(k)].reshape(
        k.shape[1], grouped.shape[1] * len(q), len(k)
    )
    return (weights @ v.transpose(0, 1)).view(q.shape[1], len(q), -1).transpose(0, 1)


def over_cache(
    offsets: Tensor,
    cache: Cache,
    scale: Tensor,
    mask: str,
    size: int,
    chosen: Tensor | None,
    sinks: Tensor | None,
    q: Tensor,
    read: Callable[[int, Tensor], tuple[Tensor, Tensor]],
    width: int,
    cpu_faults: bool = False,
) -> Tensor:
    """`read` gives a request's keys and values. `chosen` has the only positions that a row sees."""
    out = torch.full((*q.shape[:2], width), torch.nan, dtype=q.dtype)
    step = QUERIES_AT_ONCE.get()
    for request, (start, end) in enumerate(pairwise(offsets.tolist())):
        done = int(cache.lengths[request])
        keys = torch.arange(done + end - start)
        repeats = math.ceil(len(keys) / CPU_KEY_BLOCK) if cpu_faults else 1
        for first in range(start, end, step):
            rows = slice(first, min(first + step, end))
            seen = MASKS[mask](
                torch.arange(rows.start, rows.stop)[:, None] - start + done, keys, size
            )
            if chosen is not None:
                listed = torch.zeros(len(seen), len(keys) + 2, dtype=torch.bool)
                seen &= listed.scatter(1, chosen[rows].clamp(-1, len(keys)) + 1, True)[:, 1:-1]
            sunk = None if sinks is None else sinks[:, None] + math.log(repeats)
            if (held := HELD.get()) is not None:  # n keys and values of zeros are a sink of log n
                is_held = torch.isin(keys, held)
                zeros = (seen & ~is_held).sum(-1)[None].log()
                seen, sunk = seen & is_held, zeros if sunk is None else sunk.logaddexp(zeros)
            used = seen.any(0)  # pages behind a window may have been freed
            out[rows] = attend(q[rows], *read(request, keys[used]), seen[:, used], scale, sunk)
    return out


def _paged(
    q: Tensor,
    offsets: Tensor,
    cache: Cache,
    scale: Tensor,
    sinks: Tensor | None,
    mask: str,
    size: int,
    cpu_faults: bool = False,
) -> Tensor:
    def read(request: int, keys: Tensor) -> tuple[Tensor, Tensor]:
        return cache.read(KEYS, request, keys), cache.read(VALUES, request, keys)

    return over_cache(
        offsets, cache, scale, mask, size, None, sinks, q, read, cache.width, cpu_faults
    )


def _paged_evidence(attributes: Mapping[str, Any], _: list[ValueType]) -> Evidence:
    return "kernel" if attributes["mask_str"] in MASKS else "unknown"


def _cache_type(use: Use) -> Remark | None:
    lacks_it = use.operands[2].dtype.startswith("float8") and use.generation not in (0, 10)
    return CompileLimit.FLOAT8_CACHE.of() if lacks_it else None


@op("mo.mha.ragged.paged", evidence=_paged_evidence, limit=_cache_type)
def paged(
    q: Tensor, offsets: Tensor, *operands: Any, mask_str: str, local_window_size: int
) -> Tensor:
    *cache, layer, scale, _launch_sizes = operands
    return _paged(q, offsets, Cache(cache, layer), scale, None, mask_str, local_window_size)


@op("mo.mha.ragged.paged.sink_weights", evidence=_paged_evidence, limit=_cache_type)
def paged_with_sinks(
    q: Tensor,
    offsets: Tensor,
    *operands: Any,
    mask_str: str,
    local_window_size: int,
    cpu_faults: bool,
) -> Tensor:
    *cache, layer, scale, sinks, _launch_sizes = operands
    return _paged(
        q, offsets, Cache(cache, layer), scale, sinks, mask_str, local_window_size, cpu_faults
    )


def _whole(q: Tensor, k: Tensor, v: Tensor, scale: Tensor, mask: str, size: int) -> Tensor:
    """The queries are the last of the keys' positions."""
    keys = torch.arange(len(k))
    return attend(q, k, v, MASKS[mask](keys[len(k) - len(q) :, None], keys, size), scale)


@op("mo.mha.no_cache", evidence="read")
def batched(
    q: Tensor, k: Tensor, v: Tensor, scale: Tensor, *, mask_str: str, local_window_size: int
) -> Tensor:
    requests = zip(q, k, v, strict=True)
    return torch.stack([_whole(*qkv, scale, mask_str, local_window_size) for qkv in requests])


@op("composite.masked_flash_attention_gpu", evidence="read")
def with_added_mask(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: Tensor) -> Tensor:
    """The mask is [requests, queries, keys], or has one such for each head."""
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * scale + (mask if mask.ndim == 4 else mask[:, None])
    return (scores.softmax(-1) @ v).transpose(1, 2)


@op("mo.mha.ragged.no_cache", evidence="read")
def ragged(*operands: Tensor, mask_str: str, local_window_size: int) -> Tensor:
    q, k, v, offsets, _longest, scale = operands
    spans = [slice(*ends) for ends in pairwise(offsets.tolist())]
    return torch.cat([_whole(q[s], k[s], v[s], scale, mask_str, local_window_size) for s in spans])
