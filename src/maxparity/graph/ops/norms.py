"""Normalisation."""

import torch
from torch import Tensor
from torch.nn import functional

from maxparity.graph.ops.table import Round, op


@op("reduce.rms_norm", evidence="kernel")
def rms_norm(
    x: Tensor,
    weight: Tensor,
    *,
    epsilon: float,
    weight_offset: float,
    multiply_before_cast: bool,
    declared: Round,
) -> Tensor:
    normed = x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt()
    if multiply_before_cast:
        return normed * (weight + weight_offset)
    return declared(normed) * declared(weight + weight_offset)


@op("reduce.layer_norm", evidence="kernel")
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], weight, bias, float(epsilon))


@op("reduce.group_norm", evidence="read")
def group_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: Tensor, groups: Tensor) -> Tensor:
    return functional.group_norm(x, int(groups), weight, bias, float(epsilon))


@op("mo.reduce.row_mean_of_squares", evidence="read")
@op("mo.reduce.row_mean_of_squares_qk", evidence="stock")
def mean_squares(*parts: Tensor) -> Tensor:
    return torch.stack([x.square().mean(-1) for x in parts], -1)


@op("mo.norm.apply_qk_rms_norm", evidence="stock")
def apply_qk_norm(*operands: Tensor) -> list[Tensor]:
    q, k, squares, q_weight, k_weight, epsilon = operands
    factors = (squares + epsilon).rsqrt()
    return [q * factors[:, :1] * q_weight, k * factors[:, 1:] * k_weight]
