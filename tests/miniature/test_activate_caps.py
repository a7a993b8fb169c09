"""A miniature's clamps and soft caps must change what it computes."""

from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from maxparity.miniature import seeding
from maxparity.miniature.activate_caps import activate_caps
from maxparity.pipeline.stages.parts import with_whole_model
from maxparity.records.miniature import WHOLE, WholeModel
from maxparity.records.results import Comparison
from maxparity.report.words.remarks import sentence

SIZES = {"vocab_size": 320, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
SIZES |= {"pad_token_id": 0, "eos_token_id": 1}


def lift_limit(model):
    model.model.layers[1].mlp.experts.limit = 1e9


def lift_score_cap(model):
    model.model.layers[1].self_attn.attn_logit_softcapping = None


@pytest.mark.parametrize(
    ("model_type", "settings", "lift"),
    [
        ("gpt_oss", {"num_local_experts": 8}, lift_limit),
        ("olmo", {"clip_qkv": 8.0}, lambda model: setattr(model.config, "clip_qkv", None)),
        ("gemma2", {}, lift_score_cap),
        ("gemma2", {}, lambda model: setattr(model.config, "final_logit_softcapping", None)),
    ],
)
def test_a_model_without_its_cap_differs(tmp_path, model_type, settings, lift):
    config = AutoConfig.for_model(model_type, **SIZES, **settings)
    assert seeding.seed(tmp_path, config, False, tmp_path, activates_caps=True) == []
    model = AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager")
    ids = torch.arange(100, 164)[None]
    capped = model(ids).logits
    lift(model)
    assert ((model(ids).logits - capped).norm(dim=-1) / capped.norm(dim=-1)).max() > 3e-3


def test_a_clamp_that_no_scale_wakes_is_named_and_a_guard_is_not():
    model = seeding.build(AutoConfig.for_model("llama", **SIZES), False)
    mlp = model.model.layers[0].mlp
    mlp.act_fn.register_forward_hook(lambda *call: call[-1].sigmoid().clamp(1e-12, 2))
    before = mlp.gate_proj.weight.clone()
    assert activate_caps(model) == ["the clamp at 2 after model.layers.0.mlp.gate_proj.weight"]
    assert torch.equal(mlp.gate_proj.weight, before)


def test_a_cap_that_still_sleeps_leaves_the_layers_unreached(tmp_path):
    (tmp_path / WHOLE).write_text(
        WholeModel(inactive_caps=["the clamp at 2 after up_proj"]).model_dump_json()
    )
    model = SimpleNamespace(part="a miniature", files=[WHOLE], path=tmp_path)
    plan = SimpleNamespace(candidate=SimpleNamespace(model=model, backend="torch"))
    job = SimpleNamespace(plan=plan, inputs={"candidate": tmp_path})
    (row,) = with_whole_model(job, Comparison.model_construct()).reached
    assert (row.aspect, row.state, "clamp at 2" in sentence(row.why)) == (
        "layers",
        "unreached",
        True,
    )
