"""Normalisation."""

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
