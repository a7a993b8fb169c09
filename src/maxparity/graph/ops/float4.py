"""NVFP4 and MXFP4: two e2m1 values to a byte, the first in its low half, and a scale to a block.

On Blackwell the scales lie in tiles of 128 rows and 4 blocks, and each group of an expert's rows
starts a tile of its own.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from maxparity.graph.numbers import FLOAT4_SIZES, rounded, widened
from maxparity.graph.ops.cache import Cache, split_and_store
from maxparity.graph.ops.experts import by_group, create_indices, gated_activation
from maxparity.graph.ops.float8 import E4M3
from maxparity.graph.ops.table import Shapes, op

TILE, NVFP4_BLOCK = 128, 16
# Of an op that writes groups of rows, and may leave anything between their tiles.
_IN_TILES: dict[str, Any] = {"by_rows": True, "alone": "compiles"}


def unpacked(packed: Tensor, scales: Tensor) -> Tensor:
    """Take one scale for each block of a row."""
    if packed.is_complex():
        values = torch.view_as_real(packed)
    else:
        codes = torch.stack([packed & 15, packed >> 4], -1).long()
        values = torch.cat([FLOAT4_SIZES, -FLOAT4_SIZES])[codes]
    blocks = torch.unflatten(values.flatten(-2), -1, (scales.shape[-1], -1))
    return (blocks * widened(scales)[..., None]).flatten(-2)


def packed_nvfp4(x: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
    """Return the bytes and the scales of `x * factor`. Rounding makes codes of the bytes later."""
    blocks = torch.unflatten(x * factor, -1, (-1, NVFP4_BLOCK))
    wanted = blocks.abs().amax(-1, keepdim=True) / FLOAT4_SIZES[-1]
    scales = rounded(wanted, E4M3, exact=False)
    scales = torch.where(scales == 0, wanted, scales)  # only as declared is such a block lost
    values = torch.where(scales == 0, 0, blocks / scales).flatten(-2)
    return torch.complex(values[..., 0::2], values[..., 1::2]), scales.squeeze(-1)


@op("mo.interleave.block.scales", evidence="stock")
def tiled(scales: Tensor, *, sf_vector_size: int = 0) -> Tensor:
    scales = functional.pad(scales, (0, -scales.shape[1] % 4, 0, -len(scales) % TILE))
    return scales.view(len(scales) // TILE, 4, 32, scales.shape[1] // 4, 4).permute(0, 3, 2, 1, 4)


def untiled(packed: Tensor, tiles: Tensor, block: int) -> Tensor:
    scales = widened(tiles).permute(0, 3, 2, 1, 4).reshape(-1, tiles.shape[1] * 4)
    return unpacked(packed, scales[: len(packed), : 2 * packed.shape[1] // block])


def first_tiles(starts: Tensor) -> Tensor:
    """Return how far each group's first tile lies behind the tile of its first row."""
    tiles = functional.pad((-(-starts.diff() // TILE)).cumsum(0), (1, 0))
    return (tiles - starts // TILE)[:-1]


def packed_groups(x: Tensor, starts: Tensor, shifts: Tensor, factors: Tensor) -> list[Tensor]:
    """Quantise each group of rows with its own factor."""
    values = torch.zeros(len(x), x.shape[1] // 2, dtype=torch.complex64)
    scales = torch.zeros(len(x) + TILE * min(len(shifts), len(x)), x.shape[1] // NVFP4_BLOCK)
    for group, (start, stop) in enumerate(pairwise(starts.tolist())):
        first = (start // TILE + int(shifts[group])) * TILE
        values[start:stop], scales[first : first + stop - start] = packed_nvfp4(
            x[start:stop], factors[group]
        )
    return [values, tiled(scales)]


@op("mo.dequant.mxfp4", evidence="stock", widens=False)
def dequantize(packed: Tensor, scales: Tensor) -> Tensor:
    return unpacked(packed, scales)


@op("mo.quantize.dynamic.block.scaled", evidence="stock")
def quantize(
    x: Tensor, factor: Tensor, *, sf_vector_size: int, shapes: Shapes, dtypes: tuple[str, ...]
) -> list[Tensor]:
    if (sf_vector_size, *dtypes) != (NVFP4_BLOCK, "uint8", E4M3):
        raise NotImplementedError("activations in another format than NVFP4")
    values, scales = packed_nvfp4(x, factor)
    return [values, scales if len(shapes[1]) == 2 else tiled(scales)]


@op("mo.matmul.dynamic.block.scaled", evidence="stock", widens=False)
def matmul(*operands: Tensor, sf_vector_size: int) -> Tensor:
    x, weight, x_scales, weight_scales, factor = operands
    weight = untiled(weight, weight_scales, sf_vector_size)
    return untiled(x, x_scales, sf_vector_size) @ weight.T * factor


@op("mo.fused_qkv_matmul.ragged.paged.scale.float4", evidence="read", widens=False)
def qkv_matmul(
    *operands: Any, dtype: str, scale_type: str, kv_type: str, sf_vector_size: int
) -> Tensor:
    x, offsets, weight, x_scales, weight_scales, factor, *paged, layer = operands
    qkv = matmul(x, weight, x_scales, weight_scales, factor, sf_vector_size=sf_vector_size)
    return split_and_store(qkv, widened(offsets), Cache(paged, layer))


@op("mo.moe.create.indices.with.scales.offset", evidence="stock")
def create_indices_and_tiles(choices: Tensor, *, shapes: Shapes) -> list[Tensor]:
    found = create_indices(choices, shapes=shapes)
    return [*found, first_tiles(found[1])]


@op("mo.grouped.quantize.dynamic.block.scaled", evidence="stock", **_IN_TILES)
@op("mo.grouped.quantize.dynamic.block.scaled.with_row_indices", evidence="stock", **_IN_TILES)
def quantize_groups(
    *operands: Tensor, dtypes: tuple[str, ...], row_index_divisor: int = 1
) -> list[Tensor]:
    x, starts, shifts, ids, factors, *order = operands
    if dtypes != ("uint8", E4M3):
        raise NotImplementedError("activations in another format than NVFP4")
    x = x[order[0] // row_index_divisor] if order else x
    return packed_groups(x, starts, shifts, factors[ids])


@op("ep.fused_silu.nvfp4", evidence="read", **_IN_TILES)
def activate_and_quantize(
    *operands: Tensor,
    activation: str,
    swiglu_alpha: float,
    swiglu_limit: float,
    interleaved: bool = False,
) -> list[Tensor]:
    x, starts, shifts, factors = operands
    x = gated_activation(
        x,
        starts,
        activation=activation,
        swiglu_alpha=swiglu_alpha,
        swiglu_limit=swiglu_limit,
        interleaved=interleaved,
    )
    return packed_groups(x, starts, shifts, factors)


@op("composite.grouped_matmul_block_scaled", evidence="stock", widens=False, by_rows=True)
def grouped_matmul(*operands: Tensor, has_a_row_scales: bool = False) -> Tensor:
    x, weights, x_scales, scales, starts, ids, shifts, factors, row_scales, _, used = operands
    if x.is_floating_point():
        raise NotImplementedError("activations of 8 bits")
    block = 2 * x.shape[1] // (4 * x_scales.shape[1])

    def product(group: int, expert: int, rows: slice) -> Tensor:
        own = untiled(x[rows], x_scales[rows.start // TILE + int(shifts[group]) :], block)
        own = own * widened(row_scales)[rows, None] if has_a_row_scales else own
        return own @ untiled(weights[expert], scales[expert], block).T * factors[expert]

    return by_group(product, (len(x), weights.shape[1]), starts, ids[: int(used)])


@op("composite.grouped_matmul_swiglu_nvfp4", evidence="stock", widens=False, **_IN_TILES)
def grouped_gate(
    *operands: Tensor,
    activation: str,
    swiglu_alpha: float,
    swiglu_limit: float,
    has_a_row_scales: bool = False,
) -> list[Tensor]:
    """The weight's rows take turns: one of the gate, and one of the projection that it gates."""
    *first, factors, rows, used = operands
    x = grouped_matmul(*first, rows, used, has_a_row_scales=has_a_row_scales)
    return activate_and_quantize(
        *map(widened, (x, operands[4], operands[6], factors)),
        activation=activation,
        swiglu_alpha=swiglu_alpha,
        swiglu_limit=swiglu_limit,
        interleaved=True,
    )
