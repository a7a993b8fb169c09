"""Each cause of the catalogue is planted in transformers' code, a config or the weights."""

import re
from dataclasses import dataclass, field

import pytest
import torch

from support.checkout import ROOT
from support.models import MIXTURES, edit_weights, save_mixture, save_model, with_config

# What the patches may use. `attn` and `mlp` are those of layer 1.
PRELUDE = """
block = (net.h if hasattr(net, "h") else net.layers)[1]
attn, mlp = getattr(block, "self_attn", None), block.mlp
q, k, v, o = (getattr(getattr(attn, f"{n}_proj", None), "weight", None) for n in "qkvo")

def swap(a, b):
    a.data, b.data = b.data, a.data

def split(w, whole=False):
    scale = (w.float().abs().max() if whole else w.float().abs().amax(1, True)) / 448
    return (w.float() / scale).to(torch.float8_e4m3fn).float(), scale

def reblock(w):
    table = torch.nn.functional.max_pool2d(w.float().abs()[None], 32)[0] / 448
    codes = (w.float() / table.kron(torch.ones(32, 32))).to(torch.float8_e4m3fn).float()
    w.copy_(codes * table[0, 0])

def tables(alter):
    net.rotary_emb.register_forward_hook(lambda m, args, out: alter(*out))

def around(alter):
    block.forward = lambda x, **kwargs: alter(x, lambda h: attn(h, **kwargs)[0])

def attend(rotate=None, tile=False, ahead=0, sink=0):
    from transformers.models.llama.modeling_llama import rotate_half

    def forward(hidden_states, position_embeddings, **_):
        x, n = hidden_states, hidden_states.shape[1]
        heads = [(x @ w.T).view(len(x), n, -1, 16).transpose(1, 2) for w in (q, k, v)]
        turn = rotate or (lambda t, cos, sin, _: t * cos + rotate_half(t) * sin)
        cos, sin = (t[:, None] for t in position_embeddings)
        heads[:2] = (turn(t, cos, sin, i == 0) for i, t in enumerate(heads[:2]))
        keys, values = (t[:, [0, 1, 0, 1] if tile else [0, 0, 1, 1]] for t in heads[1:])
        weights = (heads[0] @ keys.mT / 4).exp() * torch.ones(n, n).tril(ahead)
        mixed = weights / (weights.sum(-1, keepdim=True) + sink) @ values
        return attn.o_proj(mixed.transpose(1, 2).flatten(2)), None

    attn.forward = forward

def adjacent(t, cos, sin, _):
    pairs = torch.view_as_complex(t.unflatten(-1, (8, 2)).contiguous())
    return torch.view_as_real(pairs * torch.complex(cos[..., :8], sin[..., :8])).flatten(-2)

def queries_ahead(t, cos, sin, is_query):
    at = torch.arange(t.shape[2])[None] + is_query
    cos, sin = net.rotary_emb(t, at)
    return t * cos + torch.cat([-t[..., 8:], t[..., :8]], -1) * sin

norm, second = getattr(block, "input_layernorm", 0), getattr(block, "post_attention_layernorm", 0)
"""
LAYERS = [f"layers.{n}" for n in range(3)]
ATTENTIONS, MLPS = ([f"{layer}.{name}" for layer in LAYERS] for name in ("self_attn", "mlp"))
BLOCK, ATTN, MLP = LAYERS[1], ATTENTIONS[1], MLPS[1]
Q, V, OUT, UP = f"{ATTN}.q_proj", f"{ATTN}.v_proj", f"{ATTN}.o_proj", f"{MLP}.up_proj"


@dataclass
class Plant:
    sites: str | list[str]
    patch: str = ""
    model: str = "llama"
    config: dict = field(default_factory=dict)  # of both sides
    wrong: dict = field(default_factory=dict)  # the candidate's own values in it
    scale: dict = field(default_factory=dict)  # factors for weights of layer 1, on both sides
    settings: dict = field(default_factory=dict)
    fitted: float | None = None


def fp8(site, patch, **scheme):
    # Trained weights differ in size from row to row, and from matrix to matrix.
    scale = {"self_attn.o_proj": torch.logspace(-1, 0.3, 64)[:, None], "self_attn.v_proj": 0.25}
    settings = {"encoding": "fp8", "quantisation": {"weights": "row"} | scheme}
    return Plant(site, patch, scale=scale, settings=settings)


def value(sites, model, key, right, wrong, fitted=None):
    return Plant(sites, model=model, config={key: right}, wrong={key: wrong}, fitted=fitted)


def theta(value):
    return {"rope_type": "default", "rope_theta": value}


PLANTS = {
    "weight_missing": Plant(UP, "mlp.up_proj.weight.zero_()"),
    "bias_dropped": Plant(V, "attn.v_proj.bias.zero_()", "qwen2"),
    "weight_exchanged": Plant(MLP, "swap(mlp.gate_proj.weight, mlp.up_proj.weight)"),
    "weight_from_other_layer": Plant(V, "v.copy_(net.layers[0].self_attn.v_proj.weight)"),
    "weight_misplaced": Plant(V, "v.copy_(k)"),
    "weight_transposed": Plant(Q, "q.copy_(q.T.clone())"),
    "weight_permuted": Plant(OUT, "o.copy_(o.roll(16, 1))"),
    "fused_split": Plant(V, "v.copy_(torch.cat([k[16:], v[:16]]))"),
    "weight_scaled": Plant(V, "v *= 1.5"),
    "weight_shifted": Plant(V, "attn.v_proj.bias += 0.5", "qwen2"),
    "weight_rounded": Plant("norm", "net.norm.weight.copy_(net.norm.weight.half())"),
    "weight_values": Plant("norm", "net.norm.weight[3] += 1"),
    "head_tied": Plant("lm_head", "model.lm_head.weight = net.embed_tokens.weight"),
    "head_untied": Plant(
        "lm_head",
        "model.lm_head.weight = torch.nn.Parameter(torch.zeros(320, 64))",
        config={"tie_word_embeddings": True},
    ),
    "logit_scale": value("lm_head", "granite", "logits_scaling", 8.0, 2.0, 0.5),
    "logit_softcap": value("lm_head", "gemma2", "final_logit_softcapping", 30.0, 12.0, 12),
    "rope_theta": value(ATTENTIONS, "llama", "rope_parameters", theta(1e4), theta(5e4), 5e4),
    "rope_scaling": Plant(ATTENTIONS, "net.rotary_emb.inv_freq *= 0.25", fitted=0.25),
    "rope_pairing": Plant(ATTN, "attend(adjacent)"),
    "rope_direction": Plant(ATTENTIONS, "tables(lambda cos, sin: (cos, -sin))"),
    "rope_partial": Plant(ATTENTIONS, "net.rotary_emb.inv_freq[4:] = 0", fitted=8),
    "rope_presence": Plant(ATTENTIONS, "net.rotary_emb.inv_freq.zero_()"),
    "rope_precision": Plant(ATTENTIONS, "tables(lambda *t: [x.bfloat16().float() for x in t])"),
    "rope_offset": Plant(ATTN, "attend(queries_ahead)", fitted=1),
    "attention_scale": Plant(ATTN, "attn.scaling = 0.1", fitted=0.1),
    "attention_softcap": value(ATTENTIONS, "gemma2", "attn_logit_softcapping", 2.0, None),
    "qkv_clip": value(ATTENTIONS, "olmo", "clip_qkv", 1.5, None),
    "attention_sinks": Plant(ATTN, "attend(sink=1)", fitted=1),
    "gqa_order": Plant(ATTN, "attend(tile=True)"),
    "causal_mask": Plant(ATTN, "attend(ahead=1)"),
    "qk_norm": Plant(ATTN, "attn.q_norm.forward = attn.k_norm.forward = lambda x: x", "qwen3"),
    "sliding_window": value(ATTENTIONS, "mistral", "sliding_window", 40, 41, 41),
    "norm_epsilon": Plant("norm", "net.norm.variance_epsilon = 0.02", fitted=0.02),
    "norm_offset": Plant("norm", "net.norm.weight += 1"),
    "norm_type": Plant(
        "norm", "f = net.norm.forward; net.norm.forward = lambda x: f(x - x.mean(-1, True))"
    ),
    "norm_weight_unused": Plant(
        "norm", "net.norm.register_forward_hook(lambda m, args, out: out / m.weight)"
    ),
    "activation": value(
        [f"h.{n}.mlp" for n in range(3)], "gpt2", "activation_function", "gelu_new", "gelu"
    ),
    "gating": Plant(MLP, "mlp.forward = lambda x: mlp.down_proj(mlp.act_fn(mlp.up_proj(x)))"),
    "router_top_k": Plant(f"{MLP}.gate", "mlp.gate.top_k = 3", "mixtral"),
    "router_groups": Plant(f"{MLP}.gate", "mlp.topk_group = 4", "glm4_moe"),
    "correction_bias": Plant(f"{MLP}.gate", "mlp.gate.e_score_correction_bias.zero_()", "glm4_moe"),
    "router_renormalisation": Plant(MLP, "mlp.gate.norm_topk_prob = True", "qwen2_moe"),
    "routed_scale": Plant(MLP, "mlp.routed_scaling_factor = 6.25", "glm4_moe", fitted=6.25),
    "shared_expert": Plant(MLP, "mlp.shared_expert.forward = torch.zeros_like", "qwen2_moe"),
    "expert_order": Plant(
        f"{MLP}.experts", "for w in mlp.experts.parameters(): w.copy_(w.roll(2, 0))", "mixtral"
    ),
    "expert_gate_up": Plant(
        MLP,
        "w = mlp.experts.gate_up_proj; w.copy_(torch.cat([w[:, ::2], w[:, 1::2]], 1))",
        "mixtral",
    ),
    "expert_transposed": Plant(
        MLP, "w = mlp.experts.down_proj; w.copy_(w.mT.reshape(w.shape))", "mixtral"
    ),
    "scale_inverted": fp8(OUT, "o.copy_(torch.div(*split(o)))"),
    "scale_dropped": fp8(OUT, "o.copy_(split(o)[0])"),
    "scale_axis": fp8(OUT, "o.copy_(split(o)[0] * split(o)[1].T)"),
    "scale_block": fp8(OUT, "reblock(o)", weights="block", block=32),
    "scale_shared": fp8(V, "v.copy_(split(v, True)[0] * split(q, True)[1])", weights="tensor"),
    "excluded_layer_quantised": fp8(
        "lm_head", "w = model.lm_head.weight; w.copy_(torch.mul(*split(w)))"
    ),
    # Beside quantised activations it is too near the noise, and only suspected.
    "quantisation_saturated": fp8(
        OUT, "o.copy_(split(o)[0].clamp(-240, 240) * split(o)[1])", activations="none"
    ),
    "nibble_order": fp8(V, "v.copy_(v[:, torch.arange(64) ^ 1])"),
    "embedding_multiplier": value("embed_tokens", "granite", "embedding_multiplier", 12.0, 1.0, 1),
    "residual_multiplier": value(LAYERS, "granite", "residual_multiplier", 0.22, 1.0, 1),
    "output_scale": Plant(MLP, "mlp.register_forward_hook(lambda m, a, out: out / 2)", fitted=0.5),
    "parallel_residual": value(LAYERS, "gpt_neox", "use_parallel_residual", True, False, 1),
    "norm_position": Plant(
        BLOCK, "around(lambda x, f: second((h := norm(x + f(x))) + mlp(h)))", fitted=1
    ),
    "residual_wiring": Plant(BLOCK, "around(lambda x, f: x + mlp(second(x + f(norm(x)))))"),
    "non_finite_weight": Plant(UP, "mlp.up_proj.weight[2, 2] = torch.inf"),
    "overflow": Plant(
        MLP, scale={"mlp.gate_proj": 300, "mlp.up_proj": 300}, settings={"encoding": "float16"}
    ),
}


def test_the_manual_the_source_and_the_plants_name_the_same_causes():
    table = (ROOT / "docs/causes.md").read_text().split("|---|---|---|\n")[1].split("\n\n")[0]
    listed = re.findall(r"`(\w+)`", "".join(row.split("|")[2] for row in table.splitlines()))
    source = "".join(
        f.read_text() for f in (ROOT / "src/maxparity/diagnose/catalogue/causes").glob("*.py")
    )
    made = re.findall(r'(?:Mistake|account|Difference)\(\s*(?:[\w.]+,\s*)?"(\w+)"', source)
    assert set(made) <= set(listed) == set(PLANTS)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Plants on one checkpoint share its reference's dump."""

    def save(plant):
        folder = tmp_path_factory.mktemp("model")
        if plant.model in MIXTURES:
            return save_mixture(folder, plant.model)

        def scale(weights):
            for name, factor in plant.scale.items():
                weights[f"model.layers.1.{name}.weight"] *= factor

        save_model(folder, plant.model, **plant.config)
        return edit_weights(folder, folder, scale) if plant.scale else folder

    return save


@pytest.mark.parametrize("cause", PLANTS)
def test_a_planted_cause_is_confirmed(verdict_of, saved, tmp_path, cause):
    plant = PLANTS[cause]
    settings = {"model": (right := saved(plant)), **plant.settings}
    if plant.wrong:
        wrong = with_config(right, tmp_path / "wrong", **plant.wrong)
        settings = {"model": wrong, "reference": right, "candidate_attention": "eager"}
    verdict = verdict_of(plant.patch and PRELUDE + plant.patch, **settings)
    assert [gap for gap in verdict.not_checked if "raised" in gap.reason] == []
    (finding,) = verdict.findings
    sites = [plant.sites] if isinstance(plant.sites, str) else plant.sites
    assert (finding.cause, finding.status, finding.sites) == (cause, "confirmed", sites)
    assert next((fitted.candidate for fitted in finding.fitted), None) == plant.fitted
