"""References other than a tiny plain decoder."""

import json
import shutil
import venv
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForCausalLM, LlavaConfig, LlavaForConditionalGeneration

from benchmarks.families import FAMILIES, seeded
from maxparity.api import open_run
from maxparity.errors import InputError
from maxparity.plan.settings.config import DEFAULT_MODEL
from maxparity.reference.load.model import load, spare_padding
from maxparity.reference.noise import widening
from maxparity.store.checkpoints.models import resolve_model
from maxparity.store.dumps import spill
from support.checkout import copy_checkout, snakemake
from support.models import save_model, save_tokenizer

pytestmark = pytest.mark.slow
DOUBLE = "{}.register_forward_hook(lambda module, args, out: out * 2)"
REMOTE = """
from transformers import LlamaConfig, LlamaForCausalLM

class OwnConfig(LlamaConfig):
    model_type = "own"

class Own(LlamaForCausalLM):
    config_class = OwnConfig
"""
TWICE = """
    def __init__(self, config):
        super().__init__(config)
        for layer in self.model.layers:
            layer.register_forward_hook(lambda own, args, out: out + own.mlp(0.1 * out))
"""


def sites(verdict):
    return [site for finding in verdict.findings for site in finding.sites]


def with_own_code(tiny, folder, more):
    model = shutil.copytree(tiny, folder)
    (model / "own.py").write_text(REMOTE + more)
    config = json.loads((model / "config.json").read_text()) | {"model_type": "own"}
    config["auto_map"] = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.Own"}
    (model / "config.json").write_text(json.dumps(config))
    return model


def test_remote_code_runs_only_when_trusted(verdict_of, tiny, tmp_path):
    model = with_own_code(
        tiny, tmp_path / "remote", f"open({str(tmp_path / 'ran')!r}, 'w').close()"
    )
    with pytest.raises(InputError, match="trust_remote_code=true"):
        verdict_of(model=model)
    assert not (tmp_path / "ran").exists()
    verdict = verdict_of(DOUBLE.format("net.layers[1].mlp"), model=model, trust_remote_code=True)
    assert sites(verdict) == ["layers.1.mlp"]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("", []),
        ("mlp.act_fn = torch.nn.ReLU()", [("activation", "confirmed")]),
        (
            "calls = __import__('itertools').cycle([1, 1.5])\n"
            "mlp.register_forward_hook(lambda module, args, out: out * next(calls))",
            [("output_scale", "confirmed")],
        ),
    ],
    ids=["right", "both calls", "the second call"],
)
def test_a_module_that_is_called_twice(verdict_of, tiny, tmp_path, fault, expected):
    model = with_own_code(tiny, tmp_path / "twice", TWICE)
    verdict = verdict_of(f"mlp = net.layers[1].mlp\n{fault}", model=model, trust_remote_code=True)
    assert [(f.cause, f.status) for f in verdict.findings] == expected
    assert (verdict.verdict, sites(verdict)) == (
        ("graph", ["layers.1.mlp"]) if fault else ("parity", [])
    )
    for finding in verdict.findings:
        assert "layers.1.mlp#2:out" in finding.evidence[-1]


def test_the_reference_in_another_environment(verdict_of, settings, tmp_path):
    """It has the libraries, and not maxparity."""
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env/lib").glob("*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(torch.__file__).parents[1]))
    python = tmp_path / "env/bin/python"
    patch = tmp_path / "fault.py"
    patch.write_text("def patch(model):\n    model.model.norm.weight *= 2")
    config = settings | {"reference_python": python, "candidate_patch": patch}
    outcome = snakemake(copy_checkout(tmp_path / "checkout"), **config)
    assert (outcome.sites, outcome.causes) == (["norm"], [("weight_scaled", "confirmed")])
    assert open_run(outcome.out).plan.reference.environment.python == python


def test_the_text_backbone_of_a_multimodal_model(verdict_of, tiny, tmp_path):
    text = json.loads((tiny / "config.json").read_text())
    vision = {"model_type": "clip_vision_model", "hidden_size": 96, "intermediate_size": 512}
    vision |= {"num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 8, "patch_size": 4}
    torch.manual_seed(0)
    config = LlavaConfig(text_config=text, vision_config=vision, image_token_index=319)
    LlavaForConditionalGeneration(config).save_pretrained(tmp_path / "m")
    save_tokenizer(tmp_path / "m")
    assert verdict_of(model=tmp_path / "m").summary.startswith("Not reached: images.")
    assert verdict_of(model=tmp_path / "m", waive="images").verdict == "parity"
    fault = DOUBLE.format("net.language_model.layers[1].mlp")
    assert sites(verdict_of(fault, model=tmp_path / "m")) == ["layers.1.mlp"]


@pytest.mark.parametrize(
    ("kind", "config", "mixer"),
    [("mamba", {}, "mixer"), ("lfm2", {"layer_types": ["full_attention", "conv", "conv"]}, "conv")],
)
def test_stateful_layers(verdict_of, tmp_path, kind, config, mixer):
    model = save_model(tmp_path / "m", kind, **config)
    assert verdict_of(model=model).verdict == "parity"
    fault = DOUBLE.format(f"net.layers[1].{mixer}")
    assert sites(verdict_of(fault, model=model)) == [f"layers.1.{mixer}"]


class Largest(TorchFunctionMode):
    size = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize("tokens", [5, 40])
def test_a_scan_is_spared_its_padding_and_gives_the_same(tmp_path, tokens):
    sizes = {"num_heads": 8, "n_groups": 2, "state_size": 8, "chunk_size": 32}
    model = AutoModelForCausalLM.from_pretrained(save_model(tmp_path, "mamba2", **sizes))

    def run():
        with torch.no_grad(), Largest() as seen:
            return model(torch.arange(tokens)[None], use_cache=False).logits, seen.size

    own, padded = run()
    spare_padding(model)
    found, spared = run()
    torch.testing.assert_close(found, own)
    assert (spared < padded / 4) == (tokens < 32)
    assert model.base_model.layers[0].mixer.chunk_size == 32


def test_sites_lack_the_backbones_name_even_where_the_class_misnames_it(verdict_of, tmp_path):
    model = save_model(tmp_path / "m", "llama4_text", intermediate_size_mlp=96, num_local_experts=4)
    verdict = verdict_of("model.model.norm.weight *= 2", model=model)
    assert [finding.sites for finding in verdict.findings] == [["norm"]]


def test_a_long_probe_keeps_every_row_of_attention_alone(verdict_of, tmp_path):
    model = save_model(tmp_path / "m", max_position_embeddings=1024)
    (tmp_path / "p.txt").write_text("zq " * 220)
    settings = {"model": model, "prompts": tmp_path / "p.txt", "new_tokens": 3}
    assert verdict_of(**settings).verdict == "parity"
    run = open_run(tmp_path / "out")
    rows = [
        len(run.tensor("candidate", f"layers.0.{m}:out", "user-1")) for m in ("self_attn", "mlp")
    ]
    assert rows == [len(run.probes[4].ids), 256]
    verdict = verdict_of(
        """
        def early(module, args, out):
            out[0][:, 300:301] *= 2
        net.layers[1].self_attn.register_forward_hook(early)
        net.layers[2].mlp.act_fn = torch.nn.ReLU()
        """,
        **settings,
    )
    assert sites(verdict) == ["layers.1.self_attn", "layers.2.mlp"]


def test_taps_that_are_spilled_give_the_same(verdict_of, monkeypatch, tmp_path):
    fault = "net.layers[1].mlp.act_fn = torch.nn.ReLU()"
    small = verdict_of(fault)
    for name in ("BUDGET_BYTES", "_SMALL_BYTES"):
        monkeypatch.setattr(spill, name, 0)
    assert verdict_of(fault, store=tmp_path / "store").findings == small.findings


def test_the_default_model_in_bfloat16_is_parity(verdict_of):
    real = {"model": DEFAULT_MODEL, "control_model": DEFAULT_MODEL, "max_args": {"max_length": 320}}
    assert verdict_of(encoding="bfloat16", **real).verdict == "parity"


@pytest.mark.parametrize("family", ["llama", "qwen3_moe", "gpt_oss"])
def test_a_model_that_is_widened_as_it_runs_gives_what_a_cast_one_does(
    family, tmp_path, monkeypatch
):
    monkeypatch.setattr(widening, "SLICE", 5000)  # so every matrix is large, and has a remainder
    files = resolve_model("model", str(seeded(tmp_path, FAMILIES[family])))
    narrow, wide = load(files, "eager"), load(files, "eager", "float32")
    for ids in (torch.arange(5, 45)[None], torch.tensor([[7]])):
        with widening.widening(narrow):
            torch.testing.assert_close(narrow(ids).logits, wide(ids).logits, rtol=1e-4, atol=1e-4)
    assert {weight.dtype for weight in narrow.parameters()} == {torch.bfloat16}
