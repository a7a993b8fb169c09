"""A `candidate_patch` for Llama-like models, dense or MoE: other rounding and summation order.

ROUNDING_SEED picks among choices that real kernels make. Every one is a correct implementation.
"""

import os
import random

import torch
from torch import nn
from transformers import AttentionInterface


def patch(model):
    seed = int(os.environ["ROUNDING_SEED"])
    choose = random.Random(seed).choice
    generator = torch.Generator().manual_seed(seed)
    splits, narrow_partials = choose([(1, False), (2, False), (2, True), (8, False)])
    norm_in_one_rounding, fused_gate = choose([True, False]), choose([True, False])
    scores = choose(["float32", "scaled query", "scaled scores"])
    wide_router, fused_experts = choose([True, False]), choose([True, False])

    for module in model.modules():
        if isinstance(module, nn.Linear):
            order = torch.randperm(module.in_features, generator=generator)
            module.forward = _split_k(module, order.chunk(splits), narrow_partials)
        elif hasattr(module, "variance_epsilon") and norm_in_one_rounding:
            module.forward = _fused_norm(module)
        elif hasattr(module, "gate_proj") and fused_gate:
            module.forward = _fused_gate(module)
        elif hasattr(module, "norm_topk_prob") and wide_router:
            module.float().register_forward_pre_hook(lambda _, args: args[0].float())
        elif hasattr(module, "gate_up_proj") and fused_experts:
            module.forward = _fused_experts(module)
    AttentionInterface.register("rounding", _attention(scores))
    model.config._attn_implementation = "rounding"


def _operand(module, x):
    """Return in float32 what the module's matmul reads. In fp8, each token has its scale."""
    if scheme := getattr(module, "quantisation", None):
        assert scheme.activations == "row"
        scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-12) / 448
        return (x.float() / scale).to(torch.float8_e4m3fn).float() * scale
    return x.float()


def _split_k(linear, parts, narrow_partials):
    def forward(x):
        wide = _operand(linear, x)
        sums = [wide[..., part] @ linear.weight[:, part].float().T for part in parts]
        total = sum(s.to(linear.weight.dtype).float() if narrow_partials else s for s in sums)
        return (total if linear.bias is None else total + linear.bias).to(x.dtype)

    return forward


def _fused_experts(experts):
    def forward(x, chosen, weights):
        total = torch.zeros_like(x, dtype=torch.float32)
        for expert in chosen.unique().flip(0):
            tokens, slots = torch.where(chosen == expert)
            both = _operand(experts, x[tokens]) @ experts.gate_up_proj[expert].float().T
            gate, up = both.chunk(2, -1)
            inner = _operand(experts, (experts.act_fn(gate) * up).to(x.dtype))
            out = inner @ experts.down_proj[expert].float().T
            total.index_add_(0, tokens, out * weights[tokens, slots, None])
        return total.to(x.dtype)

    return forward


def _fused_norm(norm):
    def forward(x):
        wide = x.float()
        root = (wide.square().mean(-1, keepdim=True) + norm.variance_epsilon).sqrt()
        return (wide / root * norm.weight.float()).to(x.dtype)

    return forward


def _fused_gate(mlp):
    def forward(x):
        gated = mlp.act_fn(mlp.gate_proj(x).float()) * mlp.up_proj(x).float()
        return mlp.down_proj(gated.to(x.dtype))

    return forward


def _attention(style):
    def attend(module, query, key, value, _mask, scaling, **_):
        key, value = (t.repeat_interleave(module.num_key_value_groups, 1) for t in (key, value))
        if style == "float32":
            scores = query.float() @ key.float().mT * scaling
        elif style == "scaled query":
            # In base 2, as flash attention does, so that the scale is not a power of two.
            scores = (
                (query * (scaling * 1.4426950408889634)) @ key.mT
            ).float() * 0.6931471805599453
        else:
            scores = (query @ key.mT * scaling).float()
        rows, columns = scores.shape[-2:]
        future = torch.ones(rows, columns, dtype=torch.bool).triu(columns - rows + 1)
        weights = scores.masked_fill(future, -torch.inf).softmax(-1).to(value.dtype)
        return (weights @ value).transpose(1, 2).contiguous(), None

    return attend
