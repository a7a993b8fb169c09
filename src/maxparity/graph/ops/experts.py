"""Mixtures of experts. Each choice of an expert is one row, and rows are grouped by expert.

A fused router returns the chosen experts of every token, and their weights.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from maxparity.graph.data import ValueType
from maxparity.graph.numbers import widened
from maxparity.graph.ops.indexing import in_order, top_k
from maxparity.graph.ops.table import Round, Shapes, Use, op
from maxparity.records.evidence.kernels import CompileLimit
from maxparity.records.graph import Evidence
from maxparity.records.remarks import Remark


@op("mo.moe.create.indices", evidence="stock")
def create_indices(choices: Tensor, *, shapes: Shapes) -> list[Tensor]:
    """Return the order of the rows, each group's start, the inverse order, ids and counts."""
    (experts,) = shapes[3]
    order, counts = in_order(choices, 0)[1], choices.bincount(minlength=experts)
    starts = functional.pad(counts.cumsum(0), (1, 0))
    usage = torch.tensor([int(counts.max()), experts])
    return [order, starts, order.argsort(), torch.arange(experts), usage]


def by_group(
    product: Callable[[int, int, slice], Tensor],
    shape: tuple[int, int],
    starts: Tensor,
    ids: Tensor,
) -> Tensor:
    """`product` takes a group, its expert and its rows. A group whose id is -1 gives zeros."""
    out = torch.full(shape, torch.nan)
    groups = zip(ids.tolist(), pairwise(starts.tolist()), strict=False)
    for group, (expert, (start, end)) in enumerate(groups):
        if end > start:
            out[start:end] = 0 if expert < 0 else product(group, expert, slice(start, end))
    return out


def _on_hopper(use: Use) -> Remark | None:
    is_broken = use.generation == 9 and use.operands[1].dtype == "bfloat16"
    return CompileLimit.GROUPED_ON_HOPPER.of() if is_broken else None


@op("mo.grouped.matmul.ragged", evidence="stock", widens=False, by_rows=True, limit=_on_hopper)
def grouped_matmul(
    x: Tensor, weights: Tensor, starts: Tensor, ids: Tensor, usage: Tensor
) -> Tensor:
    """Only the experts in use are widened."""

    def product(_: int, expert: int, rows: slice) -> Tensor:
        return widened(x[rows]) @ widened(weights[expert]).T

    return by_group(product, (len(x), weights.shape[1]), starts, ids[: int(usage[1])])


@op("mo.moe.finalize", evidence="gpu")
def finalize(rows: Tensor, inverse_order: Tensor, router_weights: Tensor) -> Tensor:
    chosen = rows[inverse_order].view(*router_weights.shape, -1)
    return (chosen * router_weights[..., None]).sum(1)


def _gate_evidence(attributes: Mapping[str, Any], _: list[ValueType]) -> Evidence:
    is_plain = attributes["activation"] == "silu" and not attributes["swiglu_limit"]
    return "gpu" if is_plain and not attributes["interleaved"] else "read"


@op("ep.fused_silu", evidence=_gate_evidence, by_rows=True)
def gated_activation(
    x: Tensor,
    _starts: Tensor,
    *,
    activation: str,
    swiglu_alpha: float,
    swiglu_limit: float,
    interleaved: bool,
) -> Tensor:
    gate, up = (x[:, 0::2], x[:, 1::2]) if interleaved else x.chunk(2, -1)
    if swiglu_limit:
        gate, up = gate.clamp(max=swiglu_limit), up.clamp(-swiglu_limit, swiglu_limit)
    match activation:
        case "silu":
            return functional.silu(gate) * up
        case "gelu_tanh":
            return functional.gelu(gate, approximate="tanh") * up
        case "swigluoai":
            return gate * torch.sigmoid(swiglu_alpha * gate) * (up + 1)
    raise NotImplementedError(f"the activation {activation}")


def _in_warps(use: Use) -> Remark | None:
    """Each thread has an expert. Each warp keeps its best, and one warp chooses among those."""
    experts, chosen = use.attributes["n_routed_experts"], use.attributes["n_experts_per_tok"]
    survivors = -(-(experts // use.warp * chosen) // use.warp) * chosen
    if use.architecture and (experts % use.warp or survivors > use.warp):
        return CompileLimit.EXPERTS_IN_WARPS.of(experts=experts, chosen=chosen, warp=use.warp)
    return None


def _in_groups(use: Use) -> Remark | None:
    names = "n_routed_experts", "n_experts_per_tok", "n_groups", "topk_group"
    experts, chosen, groups, kept = (use.attributes[name] for name in names)
    fits = use.warp % (experts // groups) == 0 and kept * chosen <= use.warp
    if not use.architecture or (fits and groups.bit_count() == (kept * chosen).bit_count() == 1):
        return None
    sizes = {"experts": experts, "chosen": chosen, "groups": groups, "kept": kept}
    return CompileLimit.EXPERTS_IN_GROUPS.of(**sizes, warp=use.warp)


@op("mo.moe.single.group.router", evidence="stock", routes=True, limit=_in_warps)
def route(
    scores: Tensor,
    bias: Tensor,
    factor: Tensor,
    *,
    n_routed_experts: int,
    n_experts_per_tok: int,
    norm_weights: bool,
) -> list[Tensor]:
    """The bias decides the choice, and not the weight."""
    ids = top_k(scores + bias, k=n_experts_per_tok, axis=1)[1]
    weights = scores.gather(1, ids)
    return [ids, (weights / weights.sum(1, keepdim=True) if norm_weights else weights) * factor]


@op("mo.moe.router.group.limited", evidence="gpu", routes=True, limit=_in_groups)
def route_in_groups(
    scores: Tensor,
    bias: Tensor,
    factor: Tensor,
    *,
    n_routed_experts: int,
    n_experts_per_tok: int,
    norm_weights: bool,
    n_groups: int,
    topk_group: int,
    declared: Round,
    exact: bool,
) -> list[Tensor]:
    """A group counts by its two best experts. The kernel computes in the scores' own type."""
    biased = declared(scores + bias)
    groups = torch.unflatten(biased, 1, (n_groups, -1))
    if n_groups > 1:
        best = top_k(groups.topk(2).values.sum(-1), k=topk_group, axis=1)[1]
        is_closed = torch.ones(groups.shape[:2], dtype=torch.bool).scatter(1, best, False)
        groups = groups.masked_fill(is_closed[..., None], -torch.inf)
    ids = top_k(groups.flatten(1), k=n_experts_per_tok, axis=1)[1]
    # It gets a score back by subtracting the bias, so a large bias costs the score its last bits.
    weights = (scores if exact else declared(biased - bias)).gather(1, ids)
    if norm_weights:
        weights = declared(weights / declared(weights.sum(1, keepdim=True)))
    return [ids, weights * factor]


@op("mo.moe.sigmoid.gemv.single.group.router", evidence="read", routes=True, limit=_in_warps)
def project_and_route(
    *operands: Tensor, n_routed_experts: int, n_experts_per_tok: int, norm_weights: bool
) -> list[Tensor]:
    x, weight, bias, factor = operands
    return route(
        (x @ weight.T).sigmoid(),
        bias,
        factor,
        n_routed_experts=n_routed_experts,
        n_experts_per_tok=n_experts_per_tok,
        norm_weights=norm_weights,
    )
