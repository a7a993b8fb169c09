"""The same cases on a PyTorch model, which is the only way to have bfloat16 on a CPU."""

from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from transformers.modeling_outputs import CausalLMOutput

from . import switches
from .edits import apply_edits


def patcher(spec):
    def patch(model):
        config, net = model.config, model.model
        if spec["config"].get("tie_word_embeddings") is False:
            model.lm_head.weight = nn.Parameter(torch.zeros_like(model.lm_head.weight), False)
        parameters = {k.removeprefix("model."): p for k, p in model.named_parameters()}
        w = {name: parameter.float().numpy().copy() for name, parameter in parameters.items()}
        apply_edits(w, spec["edits"])
        for name, parameter in parameters.items():
            parameter.copy_(torch.tensor(np.array(w[name])))

        theta = {"theta": spec["config"]["rope_theta"]} if "rope_theta" in spec["config"] else {}
        for name, module in net.named_modules():
            chosen = switches.chosen(spec, name)
            if name.endswith("norm"):
                _install(module, _norm, switches.norm(config, chosen))
            elif name.endswith("self_attn"):
                _install(
                    module, _attention, switches.attention(config, chosen | theta, module.layer_idx)
                )
            elif name.endswith("mlp"):
                _install(module, _mlp, switches.mlp(config, chosen))
            elif hasattr(module, "self_attn"):
                _install(
                    module,
                    _post_norm if spec["post_norm"] else _block,
                    switches.block(config, chosen),
                )
        _install(model, _model, switches.model(config, switches.chosen(spec, "model")))

    return patch


def _install(module, forward, arrays):
    values = {k: float(v[0]) if v.shape == (1,) else torch.tensor(v) for k, v in arrays.items()}
    module.forward = partial(forward, module, values)


def _softcap(x, cap):
    return cap * torch.tanh(x / cap) if cap < 1e8 else x


def _norm(norm, s, x):
    wide = x.float() - s["centre"] * x.float().mean(-1, keepdim=True)
    axes = (-2, -1) if s["across_heads"] else -1
    square = wide.abs().mean(axes, True).square() if s["power"] else wide.square().mean(axes, True)
    return (wide / (square + s["eps"]).sqrt() * (norm.weight.float() + s["offset"])).to(x.dtype)


def _attention(attention, s, x):
    """Keeps no cache: `_model` runs the whole sequence at every step."""
    tokens = x.shape[1]
    q, k, v = (
        projection(x).clamp(-s["clip"], s["clip"]).view(1, tokens, -1, attention.head_dim)
        for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    if hasattr(attention, "q_norm"):
        q, k = attention.q_norm(q), attention.k_norm(k)
    q, k = (
        (
            y * s[f"{n}_cos"][:tokens, None] + y.float() @ s["turn"] * s[f"{n}_sin"][:tokens, None]
        ).to(x.dtype)
        for n, y in (("q", q), ("k", k))
    )
    k, v = (y[0, :, s["kv_of_head"].argmax(1)].transpose(0, 1) for y in (k, v))
    scores = _softcap(q[0].transpose(0, 1).float() @ k.float().mT * s["scale"], s["softcap"])
    at = torch.arange(tokens, dtype=torch.float32)
    distance = at[:, None] - at
    seen = (distance >= s["nearest"]) & (distance < s["window"])
    seen &= at[:, None] // s["chunk"] == at // s["chunk"]
    scores = (scores - s["slope"] * distance).masked_fill(~seen, -1e30)
    weights = functional.pad(scores, (0, 1), value=s["sink"]).softmax(-1)[..., :-1]
    return attention.o_proj((weights.to(x.dtype) @ v).transpose(0, 1).reshape(1, tokens, -1))


def _mlp(mlp, s, x):
    gate, up = mlp.gate_proj(x).clamp(max=s["limit"]), mlp.up_proj(x)
    inner, outer = (up, gate) if s["up"] else (gate, 1 if s["ungated"] else up)
    if s["gelu"] or s["gelu_tanh"]:
        active = functional.gelu(inner, approximate="tanh" if s["gelu_tanh"] else "none")
    else:
        active = functional.relu(inner) if s["relu"] else functional.silu(inner)
    return mlp.down_proj(active * outer)


def _block(block, s, x):
    attended = s["multiplier"] * block.self_attn(block.input_layernorm(x))
    mixed = block.mlp(block.post_attention_layernorm(x if s["parallel"] else x + attended))
    return s["stream"] * (x + attended) + s["multiplier"] * mixed


def _post_norm(block, _, x):
    h = block.input_layernorm(x + block.self_attn(x))
    return block.post_attention_layernorm(h + block.mlp(h))


def _model(model, s, ids, **_):
    h = model.model.embed_tokens(ids) * s["embedding"]
    for layer in model.model.layers:
        h = layer(h)
    logits = model.lm_head(model.model.norm(h))
    return CausalLMOutput(logits=_softcap(logits * s["logit_scale"], s["softcap"]))
