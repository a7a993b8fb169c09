"""Isolated replay names where a fault originates, and nothing that only inherits it."""

import pytest

from support.checkout import ROOT
from support.models import save_model

SCALE_OUTPUT = "{}.register_forward_hook(lambda module, args, out: out * 1.25)"


def sites(verdict):
    return sorted({site for finding in verdict.findings for site in finding.sites})


@pytest.mark.parametrize("encoding", ["float32", "bfloat16", "float16"])
def test_another_attention_back_end_is_parity(verdict_of, encoding):
    verdict = verdict_of(encoding=encoding, candidate_attention="sdpa")
    assert (verdict.verdict, verdict.findings) == ("parity", [])
    assert "server" in [gap.check for gap in verdict.not_checked]


@pytest.mark.parametrize("seed", range(3))
def test_other_rounding_in_bfloat16_is_parity(verdict_of, monkeypatch, seed):
    monkeypatch.setenv("ROUNDING_SEED", str(seed))
    verdict = verdict_of(encoding="bfloat16", candidate_patch=ROOT / "benchmarks/rounding.py")
    assert verdict.verdict == "parity"


@pytest.mark.parametrize("encoding", ["float32", pytest.param("bfloat16", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        ("net.layers[2].input_layernorm.weight *= 1.05", ["layers.2.input_layernorm"]),
        ("net.layers[1].mlp.act_fn = torch.nn.ReLU()", ["layers.1.mlp"]),
        ("net.layers[1].mlp.down_proj.weight *= 1.1", ["layers.1.mlp.down_proj"]),
        ("net.layers[0].self_attn.scaling *= 2", ["layers.0.self_attn"]),
        (SCALE_OUTPUT.format("net.layers[1]"), ["layers.1"]),
        (SCALE_OUTPUT.format("net.embed_tokens"), ["embed_tokens"]),
        (SCALE_OUTPUT.format("model.lm_head"), ["lm_head"]),
        ("net.layers[1].mlp.down_proj.weight.zero_()", ["layers.1.mlp.down_proj"]),
        (
            "net.layers[0].self_attn.v_proj.weight.neg_(); net.norm.weight *= 1.05",
            ["layers.0.self_attn.v_proj", "norm"],
        ),
    ],
)
def test_a_fault_is_named_at_its_origin(verdict_of, patch, expected, encoding):
    verdict = verdict_of(patch, encoding=encoding)
    assert (verdict.verdict, sites(verdict)) == ("graph", expected)


def test_a_fault_in_one_late_token_is_seen(verdict_of):
    verdict = verdict_of("""
        def spoil(module, args, out):
            out[:, 257:258] *= 1.001
        net.layers[2].mlp.register_forward_hook(spoil)
    """)
    assert sites(verdict) == ["layers.2.mlp"]
    assert "position 257 of probe long" in verdict.findings[0].detail


def test_one_fault_in_every_layer_is_one_finding(verdict_of):
    (finding,) = verdict_of("net.rotary_emb.inv_freq *= 1.1").findings
    assert finding.sites == [f"layers.{n}.self_attn" for n in range(3)]


def test_nan_is_named_once_and_what_it_hides_is_listed(verdict_of):
    verdict = verdict_of("net.layers[1].mlp.down_proj.weight[0, 0] = torch.nan")
    assert sites(verdict) == ["layers.1.mlp.down_proj"]
    assert verdict.findings[0].cause == "non_finite_weight"
    assert "layers.2.self_attn" in verdict.not_checked[0].check


@pytest.mark.parametrize(
    "patch",
    [
        """
        mlp, order = net.layers[1].mlp, torch.arange(96).roll(5)
        for projection in (mlp.gate_proj, mlp.up_proj):
            projection.weight.copy_(projection.weight[order])
        mlp.down_proj.weight.copy_(mlp.down_proj.weight[:, order])
        """,
        """
        for layer in net.layers:
            for projection in (layer.mlp.gate_proj, layer.mlp.up_proj):
                projection.weight *= layer.post_attention_layernorm.weight
            layer.post_attention_layernorm.weight.fill_(1)
        """,
    ],
    ids=["permuted", "folded norm"],
)
def test_an_equivalent_layout_is_parity(verdict_of, patch):
    assert verdict_of(patch).verdict == "parity"


def test_two_neighbouring_faults_are_not_taken_for_a_layout(verdict_of):
    verdict = verdict_of("""
        net.layers[1].post_attention_layernorm.weight *= 1.1
        net.layers[1].mlp.act_fn = torch.nn.ReLU()
    """)
    assert sites(verdict) == ["layers.1.mlp", "layers.1.post_attention_layernorm"]


def test_modules_that_cannot_be_matched_are_never_parity(verdict_of):
    verdict = verdict_of("""
        for layer in net.layers:
            mlp = layer.mlp
            del layer.mlp
            object.__setattr__(layer, "mlp", mlp)
    """)
    assert verdict.verdict == "inconclusive"
    assert verdict.not_checked[0].check == "layers.0-2.mlp"


def test_a_fault_in_the_cache_is_decode_state(verdict_of):
    verdict = verdict_of("""
        def reset(module, args, kwargs):
            if args[0].shape[1] == 1:
                return args, {"position_ids": kwargs["position_ids"] * 0}
        net.rotary_emb.register_forward_pre_hook(reset, with_kwargs=True)
    """)
    assert verdict.verdict == "decode_state"
    assert "step 1 of probe short" in verdict.findings[0].detail


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model_type", "module", "site"),
    [
        ("gpt2", "net.h[1].mlp", "h.1.mlp"),
        ("gemma2", "net.layers[1].mlp", "layers.1.mlp"),
        ("qwen3", "net.layers[1].mlp", "layers.1.mlp"),
    ],
)
def test_other_architectures(verdict_of, tmp_path, model_type, module, site):
    model = save_model(tmp_path / model_type, model_type)
    assert verdict_of(model=model, candidate_attention="eager").verdict == "parity"
    fault = SCALE_OUTPUT.format(module)
    assert sites(verdict_of(fault, model=model, candidate_attention="eager")) == [site]


def test_a_request_that_does_not_repeat_is_never_parity(verdict_of):
    verdict = verdict_of("""
        lengths = []
        def drift(module, args, out):
            lengths.append(out.shape[1])
            return out * 1.01 if len(lengths) == 6 and lengths[0] == lengths[5] else out
        net.norm.register_forward_hook(drift)
    """)
    assert (verdict.verdict, verdict.findings[0].cause) == ("decode_state", "run_to_run")
