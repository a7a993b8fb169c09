"""The gated delta rule. A head's state is [key width, value width], and each token corrects it."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from maxparity.graph.data import ValueType
from maxparity.graph.numbers import Memory
from maxparity.graph.ops.recurrent import each_request
from maxparity.graph.ops.table import Use, op
from maxparity.records.evidence.kernels import RunLimit
from maxparity.records.graph import Evidence
from maxparity.records.remarks import Remark

LOWEST_GATE = -5.0  # of the bounded gate, as a logarithm
_IN_STOCK = {"gate_mode": "original", "beta_mode": "probability", "state_layout": "K_FIRST"}


def _advance(state: Tensor, *tokens: Tensor) -> Tensor:
    """Take [tokens, heads, ...] of one request, and leave its last state in `state`."""
    q, k, v, decay, beta = tokens
    q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    q, k = (x.repeat_interleave(v.shape[1] // x.shape[1], 1) for x in (q, k))
    out, now = torch.empty_like(v), state
    for t in range(len(v)):
        now = now * decay[t, :, :, None]
        surprise = beta[t, :, None] * (v[t] - (k[t, :, None] @ now)[:, 0])
        now = now + k[t, :, :, None] * surprise[:, None]
        out[t] = (q[t, :, None] @ now)[:, 0]
    state[:] = now
    return out / math.sqrt(q.shape[-1])


def _head_size(use: Use) -> Remark | None:
    widths = [use.size(3, 2), use.size(3, 3)]
    return None if widths == [128, 128] else RunLimit.DELTA_HEADS.of(widths=widths)


@op("gated_delta_recurrence_fwd", evidence="gpu", limit=_head_size)
def decay_by_head(
    qkv: Tensor, decay: Tensor, beta: Tensor, pool: Memory, slots: Tensor, offsets: Tensor
) -> Tensor:
    _, heads, key_width, width = pool.shape
    qk, v = qkv.tensor_split([-heads * width], 1)
    q, k = torch.unflatten(qk, 1, (-1, key_width)).chunk(2, 1)
    v = torch.unflatten(v, 1, (heads, width))
    out = torch.full_like(v, torch.nan)
    for rows, state in each_request(offsets, pool, slots, None):
        out[rows] = _advance(state, *(x[rows] for x in (q, k, v, decay[..., None], beta)))
    return out.flatten(1)


def _evidence(attributes: Mapping[str, Any], _: list[ValueType]) -> Evidence:
    return "stock" if _IN_STOCK.items() <= attributes.items() else "read"


@op("kda_chunk", evidence=_evidence, neutral=["use_computebound"])
@op("kda_decode", evidence="read")
def decay_by_channel(*operands: Any, gate_mode: str, beta_mode: str, state_layout: str) -> Tensor:
    """Kimi's form. The tokens' operands have a first axis of 1, and the gate is worked out here."""
    *tokens, log_rate, bias, offsets, pool, slots = operands
    q, k, v, gate, beta = (x[0] for x in tokens)
    rate, gate = log_rate.exp()[:, None], gate + bias
    if gate_mode == "safe":
        decay = (LOWEST_GATE * (rate * gate).sigmoid()).exp()
    else:
        decay = (-rate * functional.softplus(gate)).exp()
    beta = beta.sigmoid() if beta_mode == "logits" else beta
    out = torch.full_like(v, torch.nan)
    for rows, state in each_request(offsets, pool, slots, None):
        by_keys = state if state_layout == "K_FIRST" else state.mT
        out[rows] = _advance(by_keys, *(x[rows] for x in (q, k, v, decay, beta)))
    return out[None]
