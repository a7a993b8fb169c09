"""config_sweep on real MAX ports, traced. Nothing here compiles."""

import json
import venv
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig

from maxparity.errors import InputError
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.sweep.write import write_sweep
from support.checkout import snakemake
from support.command import maxparity
from support.models import save_tokenizer
from support.pipeline import run_stages
from support.ports import write_port

pytestmark = pytest.mark.slow

# As the Hub has it: no weights are read, and RoPE's keys have their older names.
LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "vocab_size": 4000,
    "pad_token_id": 3999,
    "hidden_size": 128,
    "intermediate_size": 96,
    "num_hidden_layers": 12,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 8.0,
        "original_max_position_embeddings": 256,
    },
}
PORT = """
{prelude}
class Model(llama_arch.pipeline_model):
    def _create_model_config(self, state):
        config, given = super()._create_model_config(state), self.huggingface_config
        {body}
        return config

ARCHITECTURES = [replace(llama_arch, pipeline_model=Model)]
"""
SLEEPING = """config.rope_scaling_params.factor = 8.0
        config.rope_theta = config.rope_theta**2 / 10000
        if given.hidden_act != "silu":
            raise ValueError("Only SiLU is ported.")"""
REMOTE = """
from transformers import LlamaConfig, LlamaForCausalLM

class OwnConfig(LlamaConfig):
    model_type = "own"

class Own(LlamaForCausalLM):
    config_class = OwnConfig

    def __init__(self, config):
        super().__init__(config)
        self.model.norm.register_forward_hook(lambda *call: call[2] * config.tail.get("gain", 1.0))
"""


def described(folder, **changes):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(LLAMA | changes))
    save_tokenizer(folder)
    return folder


def results(keys):
    return {key["key"]: key["result"] for key in keys}


@pytest.fixture
def sweep(shared_store, tmp_path):
    def run(**settings):
        settings = {"out": tmp_path / "out", "store": shared_store} | settings
        route = run_stages({k: str(v) for k, v in settings.items()}, target="config_sweep")
        return write_sweep(route)[0].model_dump()

    return run


def other_python(folder):
    """It has the libraries, and not maxparity."""
    venv.create(folder, symlinks=True)
    (packages,) = (folder / "lib").glob("*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(torch.__file__).parents[1]))
    return folder / "bin/python"


def test_each_key_of_a_model_with_its_own_code_gets_its_result(checkout, shared_store, tmp_path):
    port = write_port(tmp_path / "my_port", PORT.format(prelude="", body=SLEEPING))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.Own"}
    model = described(tmp_path / "model", model_type="own", auto_map=classes, tail={"kind": "x"})
    (model / "own.py").write_text(REMOTE)
    config = {"model": model, "custom_architectures": port, "devices": "gpu"}
    config |= {"trust_remote_code": True, "reference_python": other_python(tmp_path / "env")}
    config |= {"out": tmp_path / "out", "store": shared_store}
    (tmp_path / "out").mkdir()
    (verdict := tmp_path / "out/verdict.json").write_text('{\n  "schema": 1,\n  "verdict": ""}')
    outcome = snakemake(checkout, "config_sweep", **config)
    assert outcome.status == 0, outcome.output
    written = json.loads((outcome.out / "config_sweep.json").read_text())
    keys = {key["key"]: key for key in written["keys"]}
    expected = {
        "rope_scaling.factor": "ignored",
        "tail.gain": "ignored",  # no file names it, and the model's own code looks for it
        "rope_theta": "wrong",
        "hidden_act": "refused",
        "attention_dropout": "no_effect",
        "rope_scaling.low_freq_factor": "followed",
        "rope_scaling.original_max_position_embeddings": "followed",
        "rms_norm_eps": "followed",
        "tie_word_embeddings": "followed",
        "num_hidden_layers": "followed",
        "hidden_size": "followed",
        "vocab_size": "followed",
    }
    assert {key: keys[key]["result"] for key in expected} == expected
    # MAX's Llama makes RoPE's table for hidden_size // num_attention_heads, whatever head_dim is.
    assert [key for key in keys if keys[key]["result"] == "wrong"] == ["head_dim", "rope_theta"]
    assert not [key for key in keys if key.startswith("rope_parameters")]
    attention = ["layers.0.self_attn", "layers.1.self_attn"]
    assert keys["rope_scaling.factor"]["sites"] == keys["rope_theta"]["sites"] == attention
    assert "Only SiLU is ported" in keys["hidden_act"]["detail"]
    assert (written["notes"], verdict.exists()) == ([], True)
    assert "rope_theta: wrong at layers.0-1.self_attn" in outcome.output

    (outcome.out / "config_sweep.json").unlink()
    status, output = maxparity(
        "config_sweep", *(f"{k}={v}" for k, v in config.items()), cwd=checkout
    )
    assert (status, "[config_sweep] started" in output) == (0, False)
    assert json.loads((outcome.out / "config_sweep.json").read_text()) == written


def test_a_port_that_remembers_its_first_model_is_not_accused(sweep, tmp_path):
    body = "config.rope_theta = FIRST.setdefault('theta', config.rope_theta)"
    port = write_port(tmp_path / "my_port", PORT.format(prelude="FIRST = {}", body=body))
    found = sweep(model=described(tmp_path / "model", rope_scaling=None), custom_architectures=port)
    assert set(results(found["keys"]).values()) == {"no_effect"}
    reasons = {gap["check"]: gap["reason"] for gap in found["not_checked"]}
    assert "keeps something from one model" in reasons["rope_theta"]


def test_a_fault_that_the_first_config_has_too_is_blamed_on_no_other_key(sweep, tiny, tmp_path):
    model = tmp_path / "model"
    AutoConfig.from_pretrained(tiny).save_pretrained(model)
    save_tokenizer(model)
    (patch := tmp_path / "fault.py").write_text(
        "import torch\n\ndef patch(model):\n    for layer in model.model.layers:\n"
        "        layer.mlp.act_fn = torch.nn.ReLU()\n"
    )
    settings = {"candidate_backend": "torch", "control_model": tiny, "devices": "cpu"}
    found = sweep(model=model, candidate_patch=patch, **settings)
    keys = results(found["keys"])
    assert (keys["hidden_act"], keys["rope_parameters.rope_theta"]) == ("ignored", "followed")
    assert "wrong" not in keys.values()
    assert "intermediate_size" in [gap["check"] for gap in found["not_checked"]]
    assert "already differs at layers.0-1.mlp" in found["notes"][0]


@pytest.mark.parametrize(
    ("changes", "targets", "words"),
    [
        ({}, ["report"], "Run report apart"),
        ({"cases": "sheet.tsv"}, [], "Remove 'cases'"),
        ({"reference": "other/model"}, [], "Remove 'reference'"),
    ],
)
def test_what_cannot_go_with_a_sweep_is_refused(settings, changes, targets, words):
    with pytest.raises(InputError, match=words):
        resolve(parse_config(settings | changes), ["config_sweep", *targets])
