"""Weights that no probe uses, in a PyTorch candidate."""

import textwrap
from contextlib import nullcontext

import pytest

from maxparity.candidate.pytorch.runner import TorchModel
from maxparity.records.results import Comparison
from maxparity.report.words.findings import findings_of
from support.models import MIXTURES, edit_weights, save_mixture, save_model
from support.pipeline import run_stages

EXPERTS = "experts = net.layers[1].mlp.experts\n"
SWAPPED = "experts.gate_up_proj.data[3] = experts.gate_up_proj.data[3].roll(32, 0)"
# The bound weights are right, so only a token that takes the expert can tell.
MISREAD = """
stock = experts.forward
experts.forward = lambda x, ids, weights: stock(x, ids.masked_fill(ids == 3, 2), weights)
"""


@pytest.fixture(scope="module")
def shunning(tmp_path_factory):
    """A mixture with groups, whose expert 3 of layer 1 no token ever chooses."""

    def shun(weights):
        weights["model.layers.1.mlp.gate.e_score_correction_bias"][3] = -5

    folder = save_mixture(tmp_path_factory.mktemp("mixture"), "glm4_moe")
    return edit_weights(folder, folder, shun)


@pytest.fixture
def compared(settings, tmp_path):
    def run(patch="pass", **overrides):
        body = textwrap.indent(textwrap.dedent(patch), "    ")
        file = tmp_path / "fault.py"
        file.write_text(f"def patch(model):\n    net = model.base_model\n{body}")
        given = {key: str(value) for key, value in (overrides | {"candidate_patch": file}).items()}
        comparison = run_stages(settings | given, "compare").result("compare", Comparison)
        assert not comparison.faults, "the probes must not show it"
        (row,) = [row for row in comparison.reached if row.aspect == "weights"]
        return comparison, row.state

    return run


@pytest.fixture
def _unsteerable(monkeypatch, settings, tmp_path):
    """As a compiled model is."""
    monkeypatch.setattr(TorchModel, "steering", lambda *_: nullcontext())
    monkeypatch.setattr(TorchModel, "enter", lambda *_: None)
    settings["store"] = str(tmp_path / "store")


@pytest.mark.parametrize("encoding", ["float32", "bfloat16"])
def test_every_expert_of_a_sound_mixture_is_reached(compared, shunning, encoding):
    comparison, state = compared(model=shunning, encoding=encoding)
    assert 3 in comparison.routing[0].unused_experts
    assert comparison.exercised == ["embed_tokens", "layers.1.mlp", "layers.2.mlp"]
    assert (state, comparison.agrees) == ("passed", True)


def test_a_router_with_one_group_is_followed(compared, tmp_path):
    sizes = MIXTURES["glm4_moe"] | {"n_group": 1, "topk_group": 1, "num_experts_per_tok": 3}
    assert compared(model=save_model(tmp_path / "model", "glm4_moe", **sizes))[1] == "passed"


@pytest.mark.parametrize(("fault", "cause"), [(SWAPPED, "weight_values"), (MISREAD, "unknown")])
def test_a_fault_in_an_expert_that_no_probe_takes_is_found(compared, shunning, fault, cause):
    comparison, state = compared(EXPERTS + fault, model=shunning)
    (finding,) = findings_of(comparison.wrong_weights)
    assert (state, finding.sites, finding.cause) == ("failed", ["layers.1.mlp"], cause)
    assert "in the experts 3." in " ".join([finding.detail, *finding.evidence])


@pytest.mark.usefixtures("_unsteerable")
def test_experts_that_cannot_be_forced_must_hold_the_checkpoints_values(compared, shunning):
    comparison, state = compared(model=shunning)
    assert (state, "layers.1.mlp" in comparison.exercised) == ("passed", False)
    comparison, state = compared(EXPERTS + SWAPPED, model=shunning)
    assert (state, comparison.wrong_weights[0].sites) == ("failed", ["layers.1.mlp"])
    reordered = """
experts.gate_up_proj.data = experts.gate_up_proj.data.unflatten(1, (2, -1)).flip(2).flatten(1, 2)
experts.down_proj.data = experts.down_proj.data.flip(2)
"""
    comparison, state = compared(EXPERTS + reordered, model=shunning)
    assert (state, comparison.wrong_weights) == ("unreached", [])


def test_two_exchanged_rows_show_in_a_table_that_the_audit_cannot_read(compared):
    held_apart = """
        table = net.embed_tokens.weight.data.flip(0).T.clone()
        {}
        del net.embed_tokens.weight
        net.embed_tokens.forward = lambda ids: table.T[319 - ids]
    """
    assert compared(held_apart.format(""))[1] == "passed"
    comparison, state = compared(held_apart.format("table[:, [109, 108]] = table[:, [108, 109]]"))
    (finding,) = findings_of(comparison.wrong_weights)
    assert (state, finding.sites) == ("failed", ["embed_tokens"])
    assert "2 token ids (210, 211)" in finding.detail


def test_a_learned_position_past_the_probes_is_reached(compared, tmp_path):
    model = save_model(tmp_path / "gpt2", "gpt2")
    assert compared(model=model)[0].exercised == ["wpe", "wte"]
    clamp = "net.wpe.register_forward_pre_hook(lambda _, args: args[0].clamp(max=508))"
    (finding,) = findings_of(compared(clamp, model=model)[0].wrong_weights)
    assert finding.sites == ["wpe"]
    assert "509, 510" in finding.detail


@pytest.mark.slow
def test_a_faint_fault_before_a_mixture_is_not_blamed_on_its_experts(verdict_of, tmp_path):
    fault = """
        def scale(module, args, out):
            return out * (1.01 if out.shape[1] > 100 else 1 + 1.2e-5)
        net.layers[1].post_attention_layernorm.register_forward_hook(scale)
    """
    verdict = verdict_of(fault, model=save_mixture(tmp_path / "model", "mixtral"))
    assert [own.sites for own in verdict.findings] == [["layers.1.post_attention_layernorm"]]
