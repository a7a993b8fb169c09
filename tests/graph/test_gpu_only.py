"""Ops with no kernel for a CPU, as MAX traces them, against PyTorch's and transformers' own."""

import numpy as np
import pytest
import torch
from max.dtype import DType
from max.graph import BufferType, DeviceRef, Graph, TensorType
from max.nn import kernels
from max.nn.attention.mask_config import MHAMaskVariant
from max.nn.state_space.kimi_delta import kda_decode
from torch.nn.functional import scaled_dot_product_attention, softplus
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_recurrent_gated_delta_rule

from support.evaluated import evaluate, evaluator_of

pytestmark = pytest.mark.slow


def evaluated(function, *tensors, buffer=None):
    """Return the result, and the tensors as they are afterwards."""
    types = [
        (BufferType if x is buffer else TensorType)(
            DType.from_numpy(x.numpy().dtype), x.shape, DeviceRef.GPU()
        )
        for x in tensors
    ]
    evaluator = evaluator_of(lambda: Graph("one", function, types))
    (result,), after = evaluate(evaluator, [x.numpy() for x in tensors], exact=True)
    assert not evaluator.unknown
    return result, after


def attention(q, k, v, **how):
    by_head = (x.transpose(-3, -2) for x in (q, k, v))
    return scaled_dot_product_attention(*by_head, scale=0.3, **how).transpose(-3, -2)


@pytest.fixture
def drawn():
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator)


@pytest.mark.parametrize("shape", [(2, 5, 7), (2, 3, 5, 7)])
def test_masked_attention_adds_its_mask_to_the_scaled_scores(drawn, shape):
    q, k, v, mask = drawn(2, 5, 3, 8), drawn(2, 7, 3, 8), drawn(2, 7, 3, 8), drawn(*shape)
    mask[..., 4] = -torch.inf
    found, _ = evaluated(lambda *x: kernels.masked_flash_attention_gpu(*x, 0.3), q, k, v, mask)
    torch.testing.assert_close(found, attention(q, k, v, attn_mask=mask.view(2, -1, 5, 7)))


@pytest.mark.parametrize("mask", [MHAMaskVariant.NULL_MASK, MHAMaskVariant.CAUSAL_MASK])
def test_padded_attention_sees_and_writes_no_padding(drawn, mask):
    def padded(q, k, v, valid):
        return kernels.flash_attention_gpu(q, k, v, mask, 0.3, valid_length=valid)

    qkv, valid = drawn(3, 2, 6, 3, 8), torch.tensor(np.array([4, 6], np.uint32))
    found, _ = evaluated(padded, *qkv, valid)
    for request, length in enumerate([4, 6]):
        expected = attention(*qkv[:, request, :length], is_causal=mask.name == "CAUSAL_MASK")
        torch.testing.assert_close(found[request, :length], expected)
    assert found[0, 4:].isnan().all()


@pytest.mark.parametrize(("gate_mode", "layout"), [("original", "K_FIRST"), ("safe", "V_FIRST")])
def test_kimis_recurrence_with_one_gate_a_head_is_the_delta_rule(drawn, gate_mode, layout):
    def recurrence(*operands):
        how = {"gate_mode": gate_mode, "state_layout": layout}
        return kda_decode(*operands, output_dtype=DType.float32, **how)

    (q, k, v), (gate, beta), (log_rate, bias) = drawn(3, 6, 2, 32), drawn(2, 6, 2), drawn(2, 2)
    wide_gate, wide_bias = (x[..., None].expand(*x.shape, 32).clone() for x in (gate, bias))
    pool, (offsets, slots) = drawn(3, 2, 32, 32), (torch.tensor(x).int() for x in ([0, 6], [2]))
    given = q, k, v, wide_gate, beta, log_rate, wide_bias, offsets, pool, slots
    found, (*_, after, _) = evaluated(recurrence, *given, buffer=pool)

    if gate_mode == "safe":
        log_decay = -5 * (log_rate.exp() * (gate + bias)).sigmoid()
    else:
        log_decay = -log_rate.exp() * softplus(gate + bias)
    pool, after = (x.mT if layout == "V_FIRST" else x for x in (pool, after))
    tokens = (x[None] for x in (q, k, v, log_decay, beta.sigmoid()))
    expected, state = torch_recurrent_gated_delta_rule(*tokens, pool[2:], True, True)
    torch.testing.assert_close(found, expected[0])
    torch.testing.assert_close(after, torch.cat([pool[:2], state]))
