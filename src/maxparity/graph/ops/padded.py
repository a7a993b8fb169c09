"""Attention over a padded batch, [requests, tokens, ...]. Request `r` fills `valid[r]` tokens.

A GPU's attention leaves the results of the padding unwritten. Here they are NaN.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from maxparity.graph.data import ValueType
from maxparity.graph.ops.attention import paged, ragged
from maxparity.graph.ops.cache import Cache, places, split_and_store
from maxparity.graph.ops.table import op
from maxparity.records.graph import Evidence


def _as_ragged(x: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Return which tokens are no padding, and the offsets of their requests."""
    valid = valid.long()
    return torch.arange(x.shape[1]) < valid[:, None], functional.pad(valid.cumsum(0), (1, 0))


def _as_padded(rows: Tensor, is_used: Tensor) -> Tensor:
    out = torch.full((*is_used.shape, *rows.shape[1:]), torch.nan, dtype=rows.dtype)
    out[is_used] = rows
    return out


@op("mo.kv_cache.store.paged.padded", evidence="kernel")
def store(x: Tensor, *operands: Any, key_or_value: int) -> None:
    blocks, stride, lengths, pages, valid, longest_prompt, longest, layer = operands
    cache = Cache([blocks, stride, lengths, pages, longest_prompt, longest], layer)
    is_used, offsets = _as_ragged(x, valid)
    cache.write(key_or_value, *places(offsets, lengths, int(offsets[-1])), x[is_used])


@op("mo.fused_qkv_matmul.padded.paged", evidence="kernel")
def qkv_matmul(x: Tensor, weight: Tensor, *operands: Any) -> Tensor:
    """The padding's queries are computed too."""
    *cache, layer, valid = operands
    is_used, offsets = _as_ragged(x, valid)
    qkv = x @ weight.T
    return qkv[..., : split_and_store(qkv[is_used], offsets, Cache(cache, layer)).shape[-1]]


def _evidence(_: Mapping[str, Any], operands: list[ValueType]) -> Evidence:
    return "kernel" if operands[0].device.startswith("cpu") else "read"


@op("mo.mha.padded.paged", evidence=_evidence)
def with_cache(
    q: Tensor, *operands: Any, mask_str: str, local_window_size: int, cpu_faults: bool
) -> Tensor:
    """The CPU's kernel ignores `valid`, and so reads as many new keys as the batch is wide."""
    *cache, layer, valid, scale = operands
    is_used, offsets = _as_ragged(q, torch.full(valid.shape, q.shape[1]) if cpu_faults else valid)
    rest = *cache, layer, scale, None
    rows = paged(q[is_used], offsets, *rest, mask_str=mask_str, local_window_size=local_window_size)
    return _as_padded(rows, is_used)


@op("mo.mha.padded.no_cache", evidence="read")
def without_cache(*operands: Tensor, mask_str: str, local_window_size: int) -> Tensor:
    q, k, v, valid, scale = operands
    is_used, offsets = _as_ragged(q, valid)
    given = *(x[_as_ragged(x, valid)[0]] for x in (q, k, v)), offsets, valid.max(), scale
    rows = ragged(*given, mask_str=mask_str, local_window_size=local_window_size)
    return _as_padded(rows, is_used)
