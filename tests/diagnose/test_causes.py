"""When a cause is confirmed, and what is said when it is not."""

import pytest

from maxparity.api import open_run
from support.models import edit_weights, save_model, with_config

pytestmark = pytest.mark.slow

ATTENTION = [f"layers.{n}.self_attn" for n in range(3)]


def summary(verdict):
    return [(finding.cause, finding.status, finding.sites) for finding in verdict.findings]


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


@pytest.mark.usefixtures("only_as_declared")
def test_two_causes_that_noise_cannot_separate_are_both_named(verdict_of, tiny, tmp_path):
    """Theta 10000 spread over 14 of 16 dimensions turns them as theta 37276 does over all."""
    rope = {"rope_type": "default", "rope_theta": 37000.0}
    model = with_config(tiny, tmp_path / "m", rope_parameters=rope)
    verdict = verdict_of(model=model, reference=tiny, encoding="bfloat16")
    assert summary(verdict) == [("rope_theta", "suspected", ATTENTION)]
    assert "rotates 14" in verdict.findings[0].rivals[0]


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
    assert finding.rivals == ["in effect scales the attention scores by 0.5"]


@pytest.mark.usefixtures("only_as_declared")
def test_an_error_near_the_noise_is_not_confirmed(verdict_of):
    verdict = verdict_of("net.norm.weight *= 1.018", encoding="bfloat16")
    assert [(f.status, f.sites) for f in verdict.findings] == [("suspected", ["norm"])]


def test_a_fault_outside_the_catalogue_is_an_operation_with_evidence(verdict_of):
    (finding,) = verdict_of("""
        def spoil(module, args):
            x = args[0].clone()
            x[:, 5:, 16:32] += 0.3
            return (x,)
        net.layers[1].self_attn.o_proj.register_forward_pre_hook(spoil)
    """).findings
    assert (finding.cause, finding.status) == ("operation", "confirmed")
    assert finding.sites == ["layers.1.self_attn"]
    assert "x[:, 5:, 16:32] += 0.3" in finding.source.text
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


def test_the_first_different_token_is_reported(verdict_of):
    verdict = verdict_of("model.lm_head.weight.neg_()")
    assert any("first differs at token 0 of probe short" in note for note in verdict.notes)


def test_a_site_near_the_noise_does_not_borrow_the_proof_of_another(verdict_of):
    """Both norms have one mistake, but only the first has inputs small enough to show it well."""
    verdict = verdict_of("""
        net.layers[0].input_layernorm.variance_epsilon = 6e-5
        net.norm.variance_epsilon = 6e-5
    """)
    assert summary(verdict) == [
        ("norm_epsilon", "confirmed", ["layers.0.input_layernorm"]),
        ("norm_epsilon", "suspected", ["norm"]),
    ]


def test_a_nan_is_not_called_an_overflow_because_float16_would_overflow(verdict_of, tiny, tmp_path):
    def amplify(weights):
        for part in ("gate", "up"):
            weights[f"model.layers.1.mlp.{part}_proj.weight"] *= 3000

    fault = "net.layers[1].mlp.register_forward_hook(lambda m, args, out: out * torch.nan)"
    verdict = verdict_of(fault, model=edit_weights(tiny, tmp_path / "m", amplify))
    assert summary(verdict) == [("overflow", "suspected", ["layers.1.mlp"])]


def test_a_moved_norm_does_not_lend_its_name_to_a_multiplier(verdict_of):
    verdict = verdict_of("""
        block = net.layers[1]
        def forward(x, **kwargs):
            h = x + block.self_attn(block.input_layernorm(x), **kwargs)[0] / 2
            normed = block.post_attention_layernorm(h)
            return normed + block.mlp(normed)
        block.forward = forward
    """)
    assert {f.cause for f in verdict.findings} == {"norm_position", "residual_multiplier"}


def test_a_cause_that_raises_is_skipped_and_listed(verdict_of, monkeypatch):
    def broken(*_):
        raise TypeError("takes two arguments")

    monkeypatch.setattr("maxparity.diagnose.catalogue.causes.mlp._gate", broken)
    verdict = verdict_of("net.layers[2].mlp.act_fn = torch.nn.Mish()")
    assert summary(verdict) == [("activation", "confirmed", ["layers.2.mlp"])]
    gaps = {gap.check: gap.reason for gap in verdict.not_checked}
    assert "takes two arguments" in gaps["the cause gating at layers.2.mlp"]


def test_a_cause_names_the_line_of_the_reference_that_it_changes(verdict_of):
    (finding,) = verdict_of("net.layers[2].mlp.act_fn = torch.nn.GELU()").findings
    assert finding.cause == "activation"
    assert "self.act_fn(self.gate_proj(x))" in finding.reference_source.text
