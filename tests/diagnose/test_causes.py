"""Each cause, planted in transformers' own code or in the weights, is named and proved."""

import json
import shutil

import pytest

from maxparity.api import open_run
from support.models import edit_weights, save_model

pytestmark = pytest.mark.slow

ATTENTION = [f"layers.{n}.self_attn" for n in range(3)]
SWAP = "a, b = {}.weight, {}.weight; a.data, b.data = b.data, a.data"


def summary(verdict):
    return [(finding.cause, finding.status, finding.sites) for finding in verdict.findings]


def with_config(source, folder, **changes):
    shutil.copytree(source, folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


@pytest.mark.parametrize(
    ("patch", "cause", "sites"),
    [
        (
            SWAP.format("net.layers[1].mlp.gate_proj", "net.layers[1].mlp.up_proj"),
            "weight_exchanged",
            ["layers.1.mlp"],
        ),
        (
            SWAP.format("net.layers[0].mlp.up_proj", "net.layers[2].mlp.up_proj"),
            "weight_exchanged",
            ["layers.0.mlp.up_proj", "layers.2.mlp.up_proj"],
        ),
        (
            "net.layers[2].mlp.up_proj.weight.copy_(net.layers[1].mlp.up_proj.weight)",
            "weight_from_other_layer",
            ["layers.2.mlp.up_proj"],
        ),
        (
            "w = net.layers[0].self_attn.q_proj.weight; w.copy_(w.T.clone())",
            "weight_transposed",
            ["layers.0.self_attn.q_proj"],
        ),
        (
            "w = net.layers[0].self_attn.o_proj.weight; w.copy_(w.roll(16, 1))",
            "weight_permuted",
            ["layers.0.self_attn.o_proj"],
        ),
        ("net.norm.weight.copy_(net.norm.weight.half())", "weight_rounded", ["norm"]),
        ("model.lm_head.weight = net.embed_tokens.weight", "head_tied", ["lm_head"]),
        ("net.layers[1].self_attn.scaling = 0.1", "attention_scale", ["layers.1.self_attn"]),
        ("net.rotary_emb.inv_freq *= 0.25", "rope_scaling", ATTENTION),
        ("net.rotary_emb.inv_freq.zero_()", "rope_presence", ATTENTION),
        ("net.rotary_emb.inv_freq[4:] = 0", "rope_partial", ATTENTION),
        ("net.norm.variance_epsilon = 0.02", "norm_epsilon", ["norm"]),
        ("net.layers[0].mlp.act_fn = torch.nn.GELU('tanh')", "activation", ["layers.0.mlp"]),
        (
            "net.layers[1].register_forward_hook(lambda m, args, out: out - args[0] / 2)",
            "residual_multiplier",
            ["layers.1"],
        ),
        (
            "net.layers[1].mlp.up_proj.weight[2, 2] = torch.inf",
            "non_finite_weight",
            ["layers.1.mlp.up_proj"],
        ),
    ],
)
def test_a_cause_is_confirmed(verdict_of, patch, cause, sites):
    assert summary(verdict_of(patch)) == [(cause, "confirmed", sites)]


@pytest.mark.parametrize("encoding", ["float32", "bfloat16"])
def test_theta_is_fitted_and_reported(verdict_of, tiny, tmp_path, encoding):
    rope = {"rope_type": "default", "rope_theta": 73000.0}
    model = with_config(tiny, tmp_path / "m", rope_parameters=rope)
    verdict = verdict_of(model=model, reference=tiny, encoding=encoding)
    assert summary(verdict) == [("rope_theta", "confirmed", ATTENTION)]
    (fitted,) = verdict.findings[0].fitted
    assert (fitted.candidate, fitted.reference) == (73000, 10000)
    assert "uses rope_theta 73000; the reference 10000" in verdict.findings[0].detail
    assert any("rope_theta = 73000, the reference's 10000" in note for note in verdict.notes)


def test_two_causes_that_noise_cannot_separate_are_both_named(verdict_of, tiny, tmp_path):
    """Theta 10000 spread over 14 of 16 dimensions turns them as theta 37276 does over all."""
    rope = {"rope_type": "default", "rope_theta": 37000.0}
    model = with_config(tiny, tmp_path / "m", rope_parameters=rope)
    verdict = verdict_of(model=model, reference=tiny, encoding="bfloat16")
    assert summary(verdict) == [("rope_theta", "suspected", ATTENTION)]
    assert "rotates 14" in verdict.findings[0].rivals[0]


@pytest.mark.parametrize(
    ("model_type", "reference", "candidate", "cause", "value"),
    [
        ("mistral", {"sliding_window": 40}, {"sliding_window": 41}, "sliding_window", 41),
        ("gemma2", {}, {"final_logit_softcapping": 12.0}, "logit_softcap", 12),
        (
            "gemma2",
            {"attn_logit_softcapping": 2.0},
            {"attn_logit_softcapping": None},
            "attention_softcap",
            None,
        ),
        ("granite", {"logits_scaling": 8.0}, {"logits_scaling": 2.0}, "logit_scale", 0.5),
        (
            "granite",
            {"residual_multiplier": 0.22},
            {"residual_multiplier": 1.0},
            "residual_multiplier",
            1,
        ),
        (
            "granite",
            {"embedding_multiplier": 12.0},
            {"embedding_multiplier": 1.0},
            "embedding_multiplier",
            1,
        ),
        ("olmo", {"clip_qkv": 1.5}, {"clip_qkv": None}, "qkv_clip", None),
        ("gpt_neox", {}, {"use_parallel_residual": False}, "parallel_residual", 1),
        ("gpt2", {}, {"activation_function": "gelu"}, "activation", None),
    ],
)
def test_a_config_value_of_another_family(
    verdict_of, tmp_path, model_type, reference, candidate, cause, value
):
    right = save_model(tmp_path / "right", model_type, **reference)
    wrong = with_config(right, tmp_path / "wrong", **candidate)
    (finding,) = verdict_of(model=wrong, reference=right, candidate_attention="eager").findings
    assert (finding.cause, finding.status) == (cause, "confirmed")
    assert next((fitted.candidate for fitted in finding.fitted), None) == value


def test_probes_cross_a_sliding_window(verdict_of, tmp_path):
    verdict_of(model=save_model(tmp_path / "m", "mistral", sliding_window=200))
    spans = {p.name: (len(p.prompt_ids), len(p.ids)) for p in open_run(tmp_path / "out").probes}
    assert spans["window"][0] < 199 < 201 < spans["window"][1]
    assert spans["long"][1] > 400


def test_two_faults_in_one_site_each_get_a_finding(verdict_of):
    verdict = verdict_of("""
        net.rotary_emb.inv_freq *= 0.5
        net.layers[1].self_attn.scaling = 0.4
        net.layers[1].self_attn.v_proj.weight *= 1.5
    """)
    assert sorted(summary(verdict)) == [
        ("attention_scale", "confirmed", ["layers.1.self_attn"]),
        ("rope_scaling", "confirmed", ATTENTION),
        ("weight_scaled", "confirmed", ["layers.1.self_attn.v_proj"]),
    ]


def test_a_correct_layout_beside_a_fault_is_no_finding(verdict_of):
    verdict = verdict_of("""
        attention = net.layers[1].self_attn
        attention.v_proj.weight *= 2
        attention.o_proj.weight /= 2
        attention.scaling = 0.4
    """)
    assert summary(verdict) == [("attention_scale", "confirmed", ["layers.1.self_attn"])]


def test_a_rival_that_fits_as_well_is_named(verdict_of):
    (finding,) = verdict_of("net.layers[1].self_attn.q_proj.weight *= 2").findings
    assert (finding.cause, finding.status) == ("weight_scaled", "confirmed")
    assert finding.rivals == ["scales the attention scores by 0.5"]


def test_an_error_near_the_noise_is_not_confirmed(verdict_of):
    verdict = verdict_of("net.norm.weight *= 1.018", encoding="bfloat16")
    assert [(f.status, f.sites) for f in verdict.findings] == [("suspected", ["norm"])]


def test_a_fault_outside_the_catalogue_is_unexplained_with_evidence(verdict_of):
    (finding,) = verdict_of("""
        def spoil(module, args):
            x = args[0].clone()
            x[:, 5:, 16:32] += 0.3
            return (x,)
        net.layers[1].self_attn.o_proj.register_forward_pre_hook(spoil)
    """).findings
    assert (finding.cause, finding.status) == ("unknown", "unexplained")
    assert finding.sites == ["layers.1.self_attn"]
    evidence = " ".join(finding.evidence)
    assert "Token 0 is right" in evidence
    assert "position 5 fails first" in evidence
    heads = [float(e) for e in evidence.split("projection: ")[1].split(". ")[0].split(", ")]
    assert [error > 1e-3 for error in heads] == [False, True, False, False]


def test_a_spike_on_one_side_is_pointed_out(verdict_of):
    (finding,) = verdict_of("""
        def spike(module, args, out):
            out[:, 3, 7] = 900
        net.layers[0].mlp.register_forward_hook(spike)
    """).findings
    assert "Dimension 7 spikes in the candidate alone" in " ".join(finding.evidence)


def test_a_weight_that_cannot_be_rebuilt_is_only_suspected(verdict_of):
    verdict = verdict_of("net.layers[1].mlp.up_proj.weight[4, 4] += 1")
    assert summary(verdict) == [("weight_values", "suspected", ["layers.1.mlp.up_proj"])]


def test_overflow_in_float16(verdict_of, tiny, tmp_path):
    def amplify(weights):
        for part in ("gate", "up"):
            weights[f"model.layers.1.mlp.{part}_proj.weight"] *= 300

    verdict = verdict_of(model=edit_weights(tiny, tmp_path / "m", amplify), encoding="float16")
    assert summary(verdict) == [("overflow", "confirmed", ["layers.1.mlp"])]


def test_the_first_different_token_is_reported(verdict_of):
    verdict = verdict_of("model.lm_head.weight.neg_()")
    assert any("first differs at token 0 of probe short" in note for note in verdict.notes)
