"""Fused routers. Each returns the chosen experts of every token, and their weights."""

import torch
from torch import Tensor

from maxparity.graph.ops.indexing import top_k
from maxparity.graph.ops.table import Round, op


@op("mo.moe.single.group.router", evidence="stock", routes=True)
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


@op("mo.moe.router.group.limited", evidence="gpu", routes=True)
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


@op("mo.moe.sigmoid.gemv.single.group.router", evidence="read", routes=True)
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
