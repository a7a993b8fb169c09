"""A miniature, or the first layers, in place of a model that is too large."""

import json
import re

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers.processors import TemplateProcessing
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks.large_configs import GPT_OSS_120B, QWEN3_235B
from benchmarks.schemes import SCHEMES
from maxparity.errors import InputError
from maxparity.miniature.quantising import quantised
from maxparity.miniature.shrinking import miniature_of
from maxparity.miniature.vocabulary import with_small_vocabulary
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from support.models import save_tokenizer

SMALL = {"vocab_size": 320, "hidden_size": 512, "intermediate_size": 384, "num_hidden_layers": 4}
SMALL |= {"num_attention_heads": 8, "num_key_value_heads": 4}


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


def test_the_experts_shrink_under_the_name_that_the_file_gives_them():
    resolved = AutoConfig.for_model(**QWEN3_235B).to_dict()
    assert miniature_of(QWEN3_235B, resolved, 1)["num_experts"] == 16


def test_a_quantised_model_that_names_no_dtype_gets_bfloat16():
    resolved = AutoConfig.for_model(**GPT_OSS_120B).to_dict()
    assert miniature_of(GPT_OSS_120B, resolved, 1)["dtype"] == "bfloat16"


def test_a_large_vocabulary_is_cut_and_every_file_agrees_on_the_new_ids(tmp_path):
    source, size = tmp_path / "source", 100_000
    save_tokenizer(source)
    saved = json.loads((source / "tokenizer.json").read_text())
    saved["model"]["vocab"] |= {f"filler{n}": n for n in range(len(saved["model"]["vocab"]), size)}
    (source / "tokenizer.json").write_text(json.dumps(saved))
    whole = AutoTokenizer.from_pretrained(source)
    whole.add_special_tokens({"bos_token": "<go>", "eos_token": "<stop>"})
    whole.backend_tokenizer.post_processor = TemplateProcessing(
        "<go> $A", special_tokens=[("<go>", whole.bos_token_id)]
    )
    whole.save_pretrained(source)
    config = {"vocab_size": size + 128, "eos_token_id": [whole.eos_token_id, 50_000]}
    resolved = config | {"pad_token_id": size + 100}
    files = with_small_vocabulary(source, config, resolved, 2)
    config = files.pop("config.json")
    for name, content in files.items():
        (source / name).write_text(json.dumps(content))
    small, text = AutoTokenizer.from_pretrained(source), "The village baker. 猫<stop>"
    pieces = [own.convert_ids_to_tokens(own(text)["input_ids"]) for own in (whole, small)]
    assert (pieces[1], pieces[1][0]) == (pieces[0], "<go>")
    assert small.convert_ids_to_tokens(config["eos_token_id"]) == ["<stop>", "filler50000"]
    assert config["pad_token_id"] < len(small) <= config["vocab_size"] == 8448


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


def miniature(model, settings, *targets):
    config = parse_config(settings | {"model": str(model), "miniature": True})
    found = resolve(config, targets).candidate.model
    return found, load_file(found.path / "model.safetensors")


@pytest.mark.slow
def test_a_miniature_has_the_checkpoints_own_names_types_and_spare_tensors(settings, tmp_path):
    config = AutoConfig.for_model("llama", **SMALL, tie_word_embeddings=True)
    config.save_pretrained(model := tmp_path / "model")
    save_tokenizer(model)
    real = {
        name.removeprefix("model."): tensor.to(torch.bfloat16 if tensor.ndim > 1 else None).clone()
        for name, tensor in AutoModelForCausalLM.from_config(config).state_dict().items()
    }
    real["layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(32)
    save_file(real, model / "model.safetensors")
    found, tensors = miniature(model, settings)
    expected = {n: x.dtype for n, x in real.items() if not re.search(r"inv_freq|\.[23]\.", n)}
    assert {name: tensor.dtype for name, tensor in tensors.items()} == expected
    assert torch.equal(tensors["lm_head.weight"], tensors["embed_tokens.weight"])
    assert found.part.endswith("without the checkpoint's layers.N.self_attn.rotary_emb.inv_freq")


@pytest.mark.slow
def test_a_miniature_stacks_its_experts_if_the_index_does(settings, tmp_path):
    config = AutoConfig.for_model("qwen3_moe", **SMALL, num_experts=8, num_experts_per_tok=2)
    config.save_pretrained(model := tmp_path / "model")
    save_tokenizer(model)
    assert "model.layers.0.mlp.experts.7.up_proj.weight" in miniature(model, settings)[1]
    with torch.device("meta"):
        names = AutoModelForCausalLM.from_config(config).state_dict()
    index = {"weight_map": dict.fromkeys(names, "absent.safetensors")}
    (model / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "model.layers.0.mlp.experts.gate_up_proj" in miniature(model, settings)[1]


@pytest.mark.slow
def test_a_miniature_is_quantised_where_the_checkpoint_is(settings, tmp_path):
    config = AutoConfig.for_model("llama", **SMALL, dtype="bfloat16")
    plain = AutoModelForCausalLM.from_config(config).state_dict()
    config.quantization_config = SCHEMES["fp8"]
    config.save_pretrained(model := tmp_path / "model")
    save_tokenizer(model)
    real = quantised(plain, SCHEMES["fp8"] | {"ignore": ["o_proj"]})
    save_file(real, model / "model.safetensors")
    found, tensors = miniature(model, settings)
    assert found.quantization_config == SCHEMES["fp8"]
    assert found.part == "a seeded miniature of the model"
    expected = {n: x.dtype for n, x in real.items() if not re.search(r"\.[23]\.", n)}
    assert {name: tensor.dtype for name, tensor in tensors.items()} == expected
    swept, tensors = miniature(model, settings, "config_sweep")
    assert (swept.quantization_config, {x.itemsize for x in tensors.values()}) == (None, {2})
    config.quantization_config = {"quant_method": "awq", "bits": 4}
    config.save_pretrained(model)
    assert miniature(model, settings)[0].part.endswith("without its quantisation")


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
