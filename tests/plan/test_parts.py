"""A miniature, or the first layers, in place of a model that is too large."""

import json

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

from maxparity.errors import InputError
from maxparity.plan.config import parse_config
from maxparity.plan.resolve import resolve
from maxparity.plan.shrinking import miniature_of
from support.models import save_tokenizer


def shrunk(model_type, devices=1, **settings):
    whole = AutoConfig.for_model(model_type, **settings).to_dict()
    return whole, miniature_of(whole, whole, devices)


@pytest.mark.parametrize("model_type", ["deepseek_v3", "gpt_oss", "qwen3_moe", "gemma3_text"])
def test_a_miniature_keeps_each_kind_of_layer_and_the_heads(model_type):
    whole, small = shrunk(model_type, devices=2)
    assert 2 <= small["num_hidden_layers"] <= 6
    assert set(small.get("layer_types") or []) == set(whole.get("layer_types") or [])
    for key in ("head_dim", "qk_rope_head_dim", "num_experts_per_tok", "n_group", "vocab_size"):
        assert small.get(key) == whole.get(key)
    ratios = [c["num_attention_heads"] / c["num_key_value_heads"] for c in (whole, small)]
    assert (ratios[0], small["num_key_value_heads"] % 2) == (ratios[1], 0)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**small))
    assert model.num_parameters(exclude_embeddings=True) < 250e6


@pytest.mark.slow
def test_a_miniature_needs_no_weights_and_shows_a_max_ports_fault(verdict_of, tmp_path):
    """MAX's Mistral ignores its window, which is too long for any probe of the real model."""
    config = AutoConfig.for_model("mistral", vocab_size=320, architectures=["MistralForCausalLM"])
    config.dtype = "bfloat16"
    config.save_pretrained(model := tmp_path / "config-only")
    save_tokenizer(model)
    settings = {"candidate_backend": "max", "control_model": "", "devices": "gpu"}
    verdict = verdict_of(model=model, miniature=True, **settings)
    assert [(f.cause, f.status) for f in verdict.findings] == [("sliding_window", "confirmed")]
    assert verdict.not_checked[0].check == "the real weights"
    assert str(tmp_path) not in (tmp_path / "out/report.md").read_text()


def test_the_first_layers_need_only_their_shards_and_are_never_parity(verdict_of, tiny, tmp_path):
    model = tmp_path / "sharded"
    AutoModelForCausalLM.from_pretrained(tiny).save_pretrained(model, max_shard_size="60KB")
    save_tokenizer(model)
    holders = json.loads((model / "model.safetensors.index.json").read_text())["weight_map"]
    needed = {shard for name, shard in holders.items() if ".layers.2." not in name}
    needless = set(holders.values()) - needed
    assert needless
    for shard in needless:
        (model / shard).unlink()
    verdict = verdict_of(model=model, layers=2)
    assert (verdict.verdict, verdict.checked["compiled_graph"]) == ("inconclusive", "passed")
    assert "the first 2 of the model's 3 layers" in verdict.summary
    faulty = verdict_of("net.layers[1].mlp.act_fn = torch.nn.ReLU()", model=model, layers=2)
    assert faulty.findings[0].sites == ["layers.1.mlp"]


def test_the_first_layers_hold_the_checkpoints_own_bytes(settings, tiny):
    cut = resolve(parse_config(settings | {"layers": 1})).candidate.model
    whole, kept = (load_file(folder / "model.safetensors") for folder in (tiny, cut.path))
    assert kept.keys() == {name for name in whole if "layers." not in name or "layers.0." in name}
    assert all(torch.equal(kept[name], whole[name]) for name in kept)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"layers": 3}, "names 3 layers. Give fewer"),
        ({"layers": 0}, "layers is 0"),
        ({"layers": 1, "miniature": True}, "Remove either"),
    ],
)
def test_a_part_that_cannot_be_made_is_refused(settings, changes, words):
    with pytest.raises(InputError, match=words):
        resolve(parse_config(settings | changes))
