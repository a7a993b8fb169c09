"""Mixtures of experts: the routing is forced, and judged apart."""

import numpy as np
import pytest
import torch

from maxparity.reference.load.routing import ExpertChoice, ForceChoice
from support.models import MIXTURES, edit_weights, save_mixture

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def mixtures(tmp_path_factory):
    return {kind: save_mixture(tmp_path_factory.mktemp(kind), kind) for kind in MIXTURES}


@pytest.mark.parametrize("kind", ["qwen2_moe", "glm4_moe"])
@pytest.mark.usefixtures("only_as_declared")
def test_near_ties_in_bfloat16_are_counted_and_are_no_fault(verdict_of, mixtures, kind):
    verdict = verdict_of(model=mixtures[kind], encoding="bfloat16")
    assert verdict.verdict == "parity"
    (note,) = [note for note in verdict.notes if "experts are not" in note]
    assert kind == "glm4_moe" or " for 0 of " not in note, "only its router runs in float32"


def test_a_mixture_can_be_the_control(verdict_of, mixtures):
    model = mixtures["qwen2_moe"]
    assert verdict_of(model=model, control_model=model).verdict == "parity"


def test_flips_do_not_excuse_a_fault_in_the_cache(verdict_of, mixtures):
    fault = """
        def reset(module, args, kwargs):
            if args[0].shape[1] == 1:
                return args, {"position_ids": kwargs["position_ids"] * 0}
        net.rotary_emb.register_forward_pre_hook(reset, with_kwargs=True)
    """
    verdict = verdict_of(fault, model=mixtures["qwen2_moe"], encoding="bfloat16")
    assert verdict.verdict == "decode_state"


def test_an_expert_that_no_probe_reaches_is_exercised(verdict_of, mixtures, tmp_path):
    def shun(weights):
        weights["model.layers.1.mlp.gate.e_score_correction_bias"][3] = -5

    verdict = verdict_of(model=edit_weights(mixtures["glm4_moe"], tmp_path / "m", shun))
    (weights,) = (row for row in verdict.coverage if row.aspect == "weights")
    assert (verdict.verdict, weights.state) == ("parity", "passed")
    assert "every expert" in weights.detail


@pytest.mark.parametrize(("third", "is_near"), [(0.5999, True), (0.4, False)])
def test_a_near_tie_of_groups_excuses_the_experts_of_the_other_group(third, is_near):
    """The candidate opens the groups 0 and 2, where the reference opens 0 and 1."""
    scores = torch.tensor([[0.9, 0.7, 0.8, 0.4, 0.6, third]])
    choosing = ExpertChoice(6, np.array([[0, 1]]))
    with ForceChoice(choosing):
        groups = scores.view(1, 3, 2).sum(-1).topk(2).indices
        is_open = torch.zeros(1, 3).scatter(1, groups, 1).repeat_interleave(2, 1) > 0
        scores.masked_fill(~is_open, -torch.inf).topk(2)
    assert (choosing.margin[0] < 1e-3) == is_near


@pytest.mark.usefixtures("only_as_declared")
def test_one_wrong_step_of_a_16_bit_mixture_is_a_fault(verdict_of, mixtures):
    fault = """
        is_hit = [False]
        def note(module, args, kwargs):
            is_hit[0] = kwargs.get("position_ids", args[-1]).tolist() == [[130]]
        net.rotary_emb.register_forward_pre_hook(note, with_kwargs=True)
        net.norm.register_forward_hook(lambda *call: call[-1].flip(-1) if is_hit[0] else None)
    """
    verdict = verdict_of(fault, model=mixtures["qwen2_moe"], encoding="bfloat16")
    assert verdict.verdict == "decode_state"
