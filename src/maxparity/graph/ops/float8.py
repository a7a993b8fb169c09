"""fp8 weights and activations. A value stands for itself times the scale of its block.

A weight's scales are [row blocks, column blocks]. Those of activations are [column blocks, tokens].
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from maxparity.graph.data import ValueType
from maxparity.graph.numbers import rounded, widened
from maxparity.graph.ops.cache import Cache, split_and_store
from maxparity.graph.ops.experts import by_group
from maxparity.graph.ops.norms import rms_norm
from maxparity.graph.ops.table import Round, Shapes, Use, op
from maxparity.records.evidence.kernels import CompileLimit
from maxparity.records.graph import Evidence
from maxparity.records.remarks import Remark

E4M3, POWERS = "float8_e4m3fn", "float8_e8m0fnu"
_SPELT_OUT = ("input_scale_granularity", "weight_scale_granularity", "m_scale_granularity")
LARGEST_INPUT = 1200.0  # a kernel that takes no bound for the scale has this one


def scaled(values: Tensor, scales: Tensor, rows: int = -1, columns: int = -1) -> Tensor:
    """`rows` and `columns` are a block's size, or -1 where the scales simply broadcast."""
    scales = widened(scales)
    for axis, size in ((-2, rows), (-1, columns)):
        if size > 1:
            scales = scales.repeat_interleave(size, axis).narrow(axis, 0, values.shape[axis])
    return widened(values) * scales


def scaled_tokens(x: Tensor, scales: Tensor) -> Tensor:
    return scaled(x, scales.mT[..., : x.shape[-2], :], 1, x.shape[-1] // scales.shape[-2])


def quantised(
    x: Tensor, group: int, bound: float = LARGEST_INPUT, dtypes: tuple[str, ...] = (E4M3, "float32")
) -> tuple[Tensor, Tensor]:
    """Return the values and the scales. The values are rounded later, as every result is."""
    groups = torch.unflatten(x, -1, (-1, x.shape[-1] if group < 0 else group))
    largest, limit = groups.abs().amax(-1, keepdim=True), torch.finfo(getattr(torch, dtypes[0])).max
    if dtypes[1] == POWERS:
        scales = (largest / limit).clamp(min=1e-10).log2().ceil().exp2()
    else:
        scales = rounded(largest.clamp(max=bound) / limit, dtypes[1], exact=False)
    values = groups * torch.where(scales == 0, 0, 1 / scales)
    return values.flatten(-2), scales.squeeze(-1).mT


def through_float8(x: Tensor, group: int) -> Tensor:
    values, scales = quantised(x, group)
    return scaled_tokens(rounded(values, E4M3, exact=False), scales)


def with_padding(scales: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The tokens' scales fill whole vectors, and nothing writes the rest of the last one."""
    return functional.pad(scales, (0, min(shape[-1] - scales.shape[-1], 16)), value=torch.nan)


@op("mo.quantize_dynamic_scaled_float8", evidence="gpu", by_rows=True)
@op("mo.quantize_dynamic_scaled_float8.row_bounded", evidence="stock", by_rows=True)
def quantize(
    x: Tensor,
    bound: Tensor,
    *_starts: Tensor,
    group_size_or_per_token: int,
    shapes: Shapes,
    dtypes: tuple[str, ...],
) -> list[Tensor]:
    values, scales = quantised(x, group_size_or_per_token, float(bound), dtypes)
    return [values, with_padding(scales, shapes[1])]


@op("mo.quantize_tensor_dynamic_scaled_float8", evidence="read")
def quantize_whole(
    x: Tensor, bound: Tensor, *, group_size_or_per_token: int, dtypes: tuple[str, ...]
) -> list[Tensor]:
    values, scale = quantised(x.reshape(1, -1), -1, float(bound), dtypes)
    return [values.view_as(x), scale.expand(1, len(x))]


@op("mo.rms_norm_quantize_dynamic_scaled_float8", evidence="read")
def norm_and_quantize(
    *operands: Tensor,
    group_size_or_per_token: int,
    multiply_before_cast: bool,
    shapes: Shapes,
    dtypes: tuple[str, ...],
    declared: Round,
) -> list[Tensor]:
    x, weight, epsilon, offset, bound = operands
    x = rms_norm(
        x,
        weight,
        epsilon=float(epsilon),
        weight_offset=float(offset),
        multiply_before_cast=multiply_before_cast,
        declared=declared,
    )
    values, scales = quantised(declared(x), group_size_or_per_token, float(bound), dtypes)
    return [values, with_padding(scales, shapes[1])]


@op("mo.quantize_static_scaled_float8", evidence="gpu")
def quantize_static(x: Tensor, scale: Tensor, *, scale_is_inverted: bool) -> Tensor:
    """The kernel divides by the scale, and takes none that is not inverted."""
    if not scale_is_inverted:
        raise NotImplementedError("a scale that is not inverted")
    return x / scale


@op("mo.convert_e4m3fn_to_e4m3fnuz", evidence="stock")
def as_fnuz(x: Tensor) -> Tensor:
    """The bits stay, and in the other type they mean half as much."""
    return x / 2


def _on_hopper(use: Use) -> Remark | None:
    is_own = "MODULE_USE_VENDOR_BLAS" not in use.defines
    is_broken = use.generation == 9 and is_own and use.attributes.get("n_scale_granularity", 1) <= 1
    return CompileLimit.SCALED_ON_HOPPER.of() if is_broken else None


@op("mo.matmul_static_scaled_float8", evidence="stock", limit=_on_hopper)
def static_matmul(x: Tensor, weight: Tensor, x_scale: Tensor, weight_scale: Tensor) -> Tensor:
    return x @ weight.T * (x_scale * weight_scale)


def block_float8(use: Use) -> Remark | None:
    return CompileLimit.BLOCK_FLOAT8.of() if use.generation == 8 else None


def _matmul_evidence(attributes: Mapping[str, Any], _: list[ValueType]) -> Evidence:
    return "gpu" if attributes["n_scale_granularity"] > 1 else "stock"


@op("mo.matmul_dynamic_scaled_fp8", evidence=_matmul_evidence, neutral=_SPELT_OUT, limit=_on_hopper)
@op("mo.batched.matmul.dynamic.scaled.fp8", evidence="read", neutral=_SPELT_OUT, limit=block_float8)
def dynamic_matmul(
    x: Tensor,
    weight: Tensor,
    x_scales: Tensor,
    weight_scales: Tensor,
    *,
    n_scale_granularity: int,
    k_scale_granularity: int,
) -> Tensor:
    weight = scaled(weight, weight_scales, n_scale_granularity, k_scale_granularity)
    return scaled_tokens(x, x_scales) @ weight.mT


@op(
    "mo.fused_qkv_matmul.ragged.paged.scale",
    "mo.fused_qkv_matmul.ragged.paged.scale.bias",
    evidence="read",
    neutral=(*_SPELT_OUT, "kv_type"),
)
def qkv_matmul(
    *operands: Any,
    n_scale_granularity: int,
    k_scale_granularity: int,
) -> Tensor:
    x, offsets, weight, x_scales, weight_scales = operands[:5]
    layer, *bias = operands[11:]
    weight = scaled(weight, weight_scales, n_scale_granularity, k_scale_granularity)
    qkv = scaled_tokens(x, x_scales) @ weight.T + sum(bias)
    return split_and_store(qkv, offsets, Cache(operands[5:11], layer))


@op(
    "mo.grouped.matmul.dynamic.scaled.fp8",
    evidence="gpu",
    widens=False,
    by_rows=True,
    neutral=(*_SPELT_OUT, "static_grid_z"),
    limit=block_float8,
)
def grouped_matmul(*operands: Tensor, n_scale_granularity: int, k_scale_granularity: int) -> Tensor:
    x, weights, x_scales, weight_scales, starts, ids, _most_rows, used = operands[:8]
    x, block = scaled_tokens(x, x_scales), (n_scale_granularity, k_scale_granularity)

    def product(_: int, expert: int, rows: slice) -> Tensor:
        return x[rows] @ scaled(weights[expert], weight_scales[expert], *block).T

    return by_group(product, (len(x), weights.shape[1]), starts, ids[: int(used)])


@op("mo.grouped.matmul.rowwise.dynamic.scaled.fp8", evidence="stock", widens=False)
def grouped_matmul_by_row(x: Tensor, weights: Tensor, x_scales: Tensor, *rest: Tensor) -> Tensor:
    """Here the scales of the activations are [tokens, 1]."""
    return grouped_matmul(
        x, weights, x_scales.T, *rest, n_scale_granularity=-1, k_scale_granularity=-1
    )
