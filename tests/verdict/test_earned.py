"""Faults that agree with the reference on every usual probe, and so could pass for parity."""

import pytest

from support.models import edit_weights, save_mixture, save_model

pytestmark = pytest.mark.slow


def found(verdict):
    return verdict.verdict, [(f.cause, f.sites) for f in verdict.findings]


def test_an_embedding_row_that_no_probe_uses(verdict_of):
    verdict = verdict_of("net.embed_tokens.weight[191:194] = 0")
    assert found(verdict) == ("graph", [("weight_missing", ["embed_tokens"])])
    assert "(191, 192, 193)" in verdict.findings[0].detail


def test_an_expert_that_no_probe_reaches(verdict_of, tmp_path):
    def shun(weights):
        weights["model.layers.1.mlp.gate.e_score_correction_bias"][3] = -5

    model = edit_weights(save_mixture(tmp_path / "m", "glm4_moe"), tmp_path / "m", shun)
    verdict = verdict_of("net.layers[1].mlp.experts.down_proj[3] *= 2", model=model)
    assert found(verdict) == ("graph", [("weight_values", ["layers.1.mlp"])])


def test_a_fault_that_begins_at_the_original_context_length(verdict_of, tmp_path):
    rope = {"rope_type": "llama3", "rope_theta": 1e4, "factor": 2.0, "low_freq_factor": 1.0}
    rope |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 400}
    fault = """
        def late(module, args, kwargs, out):
            out[0][kwargs["position_ids"].expand(out[0].shape[:2]) >= 400] *= 2
        net.layers[1].self_attn.register_forward_hook(late, with_kwargs=True)
    """
    verdict = verdict_of(fault, model=save_model(tmp_path / "m", rope_parameters=rope))
    assert found(verdict) == ("graph", [("unknown", ["layers.1.self_attn"])])


def test_a_fault_at_the_end_of_max_length(verdict_of):
    fault = """
        def late(module, args, kwargs, out):
            out[0][kwargs["position_ids"].expand(out[0].shape[:2]) >= 500] *= 2
        net.layers[1].self_attn.register_forward_hook(late, with_kwargs=True)
    """
    assert verdict_of(fault).verdict in ("graph", "decode_state")


def test_a_max_length_that_the_user_sets_bounds_the_long_context(verdict_of, tmp_path):
    model = save_model(tmp_path / "m", "mistral", sliding_window=450)
    verdict = verdict_of(model=model, max_args={"max_length": 320})
    (row,) = (row for row in verdict.coverage if row.aspect == "long_context")
    assert (verdict.verdict, row.state) == ("parity", "passed")
    assert "320" in row.detail


def test_a_site_too_noisy_to_judge_is_not_passed(verdict_of, tiny, tmp_path):
    def sharpen(weights):
        for part in "qk":
            weights[f"model.layers.1.self_attn.{part}_proj.weight"] *= 30

    verdict = verdict_of(model=edit_weights(tiny, tmp_path / "m", sharpen), encoding="bfloat16")
    assert verdict.verdict == "inconclusive"
    assert "layers.1.self_attn" in verdict.summary


def test_the_reference_is_not_blamed_for_its_own_cache(verdict_of, tmp_path):
    """With longrope, transformers' cached keys keep the rotation of a shorter prompt."""
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 64}
    rope |= {"short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    model = save_model(
        tmp_path / "m", "phi3", rope_parameters=rope, original_max_position_embeddings=64
    )
    assert verdict_of(model=model).verdict == "parity"
