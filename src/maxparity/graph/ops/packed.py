"""Weights that are packed as small integers: GGUF's on a CPU, and GPTQ's on a GPU.

Only a matmul reads what a repacking op returns, so here that keeps the checkpoint's own layout.
"""

from typing import Any

import gguf
import torch
from torch import Tensor

from maxparity.graph.numbers import widened
from maxparity.graph.ops.cache import Cache, split_and_store
from maxparity.graph.ops.table import Round, Shapes, op

GPTQ_GROUP, GPTQ_ZERO = 128, 8
# A matmul rounds its input to 8 bits, with one scale for so many columns.
_INPUT_BLOCKS = {"q4_0": 32, "q4_k": 256, "q6_k": 256}
_ROUNDS = "activations of 8 bits"


def _from_gguf(blocks: Tensor, encoding: str) -> Tensor:
    kind = gguf.GGMLQuantizationType[encoding.upper()]
    values = gguf.dequantize(blocks.to(torch.uint8).contiguous().numpy(), kind)
    return widened(torch.from_numpy(values))


def _dequantize(blocks: Tensor, encoding: str, cpu_faults: bool) -> Tensor:
    """The kernel of Q4_0 writes as many rows as there are columns, however many there are."""
    values = _from_gguf(blocks, encoding)
    if encoding == "q4_0" and cpu_faults:
        values[values.shape[1] :] = torch.nan
    return values


def _gguf_matmul(x: Tensor, weight: Tensor, encoding: str, exact: bool) -> Tensor:
    if exact:
        return x @ _from_gguf(weight, encoding).T
    blocks = torch.unflatten(x, -1, (-1, _INPUT_BLOCKS[encoding.lower()]))
    largest = blocks.abs().amax(-1, keepdim=True)
    steps = (blocks * torch.where(largest == 0, 0, torch.tensor(127.0) / largest)).round()
    return (steps * (largest / 127)).flatten(-2) @ _from_gguf(weight, encoding).T


def _define(encoding: str) -> None:
    op(f"vroom_{encoding}_repack_weights", evidence="kernel", moves=True, alone="lays_out")(
        lambda weight: weight
    )
    op(f"ggml_{encoding}_dequantize", evidence="kernel", widens=False)(
        lambda blocks, *, cpu_faults: _dequantize(blocks, encoding, cpu_faults)
    )
    op(f"vroom_{encoding}_matmul", evidence="kernel", widens=False, rounds=_ROUNDS)(
        lambda x, weight, *, exact: _gguf_matmul(x, weight, encoding, exact)
    )


for _encoding in _INPUT_BLOCKS:
    _define(_encoding)


@op(
    "mo.unfused_qkv_matmul.ragged.paged.gguf_quantized",
    evidence="read",
    widens=False,
    rounds=_ROUNDS,
)
def gguf_qkv_matmul(
    *operands: Any,
    quantization_encoding_q: str,
    quantization_encoding_k: str,
    quantization_encoding_v: str,
    exact: bool,
) -> Tensor:
    x, offsets, *weights = operands[:5]
    encodings = quantization_encoding_q, quantization_encoding_k, quantization_encoding_v
    qkv = [_gguf_matmul(x, *pair, exact) for pair in zip(weights, encodings, strict=True)]
    return split_and_store(torch.cat(qkv, -1), offsets.long(), Cache(operands[5:-1], operands[-1]))


def _gptq_parts(packed: Tensor, outputs: int) -> tuple[Tensor, Tensor]:
    """Return [inputs, outputs] codes, and a row of scales for each group of inputs.

    Eight codes of one output share an int32, the first in its low bits. float16 scales follow.
    """
    raw = packed.to(torch.uint8).flatten()
    groups = len(raw) // outputs // (GPTQ_GROUP // 2 + 2)
    words, scales = raw.tensor_split([groups * GPTQ_GROUP // 2 * outputs])
    codes = words.view(torch.int32).view(-1, 1, outputs) >> torch.arange(0, 32, 4)[:, None] & 15
    return codes.flatten(0, 1), scales.view(torch.float16).view(groups, outputs)


@op(
    "GPTQ_gpu_repack_b4_g128",
    "GPTQ_gpu_repack_b4_g128_desc_act",
    evidence="stock",
    moves=True,
    alone="lays_out",
)
def gptq_repack(packed: Tensor, *order: Tensor, shapes: Shapes) -> Tensor:
    """With an order, the codes take it, which puts each group's inputs side by side."""
    if order:
        codes, scales = _gptq_parts(packed, packed.shape[1])
        shifted = torch.unflatten(codes[order[0]], 0, (-1, 8)) << torch.arange(0, 32, 4)[:, None]
        parts = shifted.sum(1).int(), scales
        packed = torch.cat([part.flatten().view(torch.uint8) for part in parts])
    return packed.reshape(shapes[0])


@op("qmatmul_b4_g128", evidence="stock", widens=False)
def gptq_matmul(x: Tensor, packed: Tensor, *, declared: Round) -> Tensor:
    codes, scales = _gptq_parts(packed, len(packed))
    scales = declared(widened(scales)).repeat_interleave(GPTQ_GROUP, 0)
    return widened(x) @ declared((codes - GPTQ_ZERO) * scales)


@op("mo.fused_qkv_matmul.ragged.paged.quantized", evidence="stock", widens=False)
@op("mo.fused_qkv_matmul.ragged.paged.bias.quantized", evidence="read", widens=False)
def gptq_qkv_matmul(*operands: Any, group_size: int, has_zp_int: int, declared: Round) -> Tensor:
    if (group_size, has_zp_int) != (GPTQ_GROUP, 0):
        raise NotImplementedError("zero points, or another size of group")
    x, offsets, packed = operands[:3]
    layer, *bias = operands[9:]
    qkv = gptq_matmul(x, packed, declared=declared) + sum(bias)
    return split_and_store(qkv, offsets.long(), Cache(operands[3:9], layer))
