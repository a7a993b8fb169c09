"""Real MAX, where each test costs compiles of its own: `pixi run test-long`.

They share the store in results/, so they resume. MAX_26_6_PYTHON names an interpreter with 26.6.
"""

import os
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.torch import load_file

from benchmarks.checkpoints import checkpoint
from benchmarks.serving_cases import SERVING_CASES
from maxparity.api import open_run
from maxparity.candidate.server import serving
from support.checkout import ROOT, snakemake
from support.ports import write_adapter_port, write_port

pytestmark = pytest.mark.long
FOLDER = ROOT / "results/benchmark"
GGUF_NAMES = {
    "model.": "",
    "embed_tokens": "token_embd",
    "layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{p}_proj": f"attn_{p}" for p in "qkv"},
    **{f"mlp.{p}_proj": f"ffn_{p}" for p in ("gate", "up", "down")},
}


@pytest.fixture
def run(request):
    def run(*words, **config):
        out = FOLDER / "long" / request.node.originalname
        shared = {"model": checkpoint("smol", FOLDER), "check_text": False, "devices": "cpu"}
        return snakemake(ROOT, *words, **shared | config, out=out, store=FOLDER / "store")

    return run


def test_gpt2_under_its_own_names_is_parity_with_no_map(run):
    outcome = run(
        model="distilbert/distilgpt2", custom_architectures="examples/gpt2", check_text=True
    )
    assert outcome.verdict["verdict"] == "parity", outcome.output
    assert "28 of 28 sublayers" in outcome.verdict["summary"]


def test_gpt2_broken_as_in_the_tutorial(run, tmp_path):
    adapter = shutil.copytree(ROOT / "examples/gpt2", tmp_path / "my_gpt2") / "adapter.py"
    source = adapter.read_text().replace(
        "values.ndim == 2", "values.ndim == 2 and len(set(values.shape)) > 1"
    )
    adapter.write_text(source.replace('(".attn.bias", ', '("attn.bias", '))
    outcome = run(
        model="distilbert/distilgpt2", custom_architectures=adapter.parent, check_text=True
    )
    assert sorted(outcome.causes) == [
        ("bias_dropped", "confirmed"),
        ("weight_transposed", "confirmed"),
    ]


def test_nan_check_names_the_op_and_its_line(run, tmp_path):
    port = write_adapter_port(
        tmp_path / "nan_port", 'w["layers.2.mlp.down_proj.weight"][3, 5] = np.nan'
    )
    assert any(
        "Run the target nan_check" in n for n in run(custom_architectures=port).verdict["notes"]
    )
    outcome = run("nan_check", custom_architectures=port)
    assert outcome.started == {"max_check", "nan_check"}
    op, line = outcome.verdict["findings"][-1]["evidence"]
    assert "matmul" in op
    assert "linear.py, line" in line


def test_uninitialized_read_check_fires(run, tmp_path):
    port = write_port(
        tmp_path / "unwritten",
        """
        from max.driver import Buffer

        class Batching(llama_arch.batching):
            def prepare_initial_token_inputs(self, replica_batches, kv_cache_inputs=None, **rest):
                if replica_batches[0][0].tokens.generated_length:  # a cache that nothing wrote
                    (cache,) = kv_cache_inputs
                    fresh = Buffer(cache.kv_blocks.dtype, cache.kv_blocks.shape)
                    kv_cache_inputs = (replace(cache, kv_blocks=fresh),)
                prepare = super().prepare_initial_token_inputs
                return prepare(replica_batches, kv_cache_inputs, **rest)

        ARCHITECTURES = [replace(llama_arch, batching=Batching)]
        """,
    )
    outcome = run("uninitialized_read_check", custom_architectures=port)
    assert outcome.causes[-1][0] == "uninitialized_read_check"
    assert "UNINIT_READ at" in outcome.verdict["findings"][-1]["detail"]


def test_uninitialized_read_check_is_quiet_on_a_sound_port(run):
    verdict = run("uninitialized_read_check").verdict
    assert verdict["verdict"] == "parity", verdict
    assert any("It did not fire" in note for note in verdict["notes"])


def test_a_fault_that_the_control_shares_is_maxs(run, tmp_path, monkeypatch):
    """The fault goes into the stock batch processor itself, as a bug in MAX would."""
    case = next(case for case in SERVING_CASES if case.name == "batch-rows-reversed")
    source = (case.write(tmp_path / "planted") / "__init__.py").read_text()
    source = source.replace("super().prepare_initial_token_inputs(", "STOCK(self, ")
    source += "STOCK = llama_arch.batching.prepare_initial_token_inputs\n"
    source += (
        "llama_arch.batching.prepare_initial_token_inputs = Batching.prepare_initial_token_inputs"
    )
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys\nif '.stepping' in str(sys.orig_argv):\n    exec({source!r}, {{}})"
    )
    monkeypatch.setenv("EXTRA_PYTHONPATH", str(tmp_path))
    (finding,) = run(
        custom_architectures=write_port(tmp_path / "sound", "ARCHITECTURES = [llama_arch]")
    ).verdict["findings"]
    assert (finding["condition"], finding["owner"]) == ("ragged_decode", "max")


def test_a_server_of_the_users_is_checked_every_time(run, monkeypatch):
    monkeypatch.setenv("MAX_SERVE_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("MODULAR_TELEMETRY_ENABLED", "0")
    monkeypatch.setenv("MODULAR_CRASH_REPORTING_ENABLED", "0")
    with serving(open_run(run().out).plan.candidate, {}, 3600) as url:
        outcomes = [run(serve_url=url) for _ in range(2)]
    assert [o.verdict["verdict"] for o in outcomes] == ["parity", "parity"]
    assert outcomes[1].started == {"serve_check", "report"}


def test_an_upgrade_from_26_6(run, tmp_path):
    if not (python := os.environ.get("MAX_26_6_PYTHON")):
        pytest.skip("MAX_26_6_PYTHON is not set")
    old = {"reference_backend": "max", "reference_python": python}
    verdict = run(**old).verdict
    cache = Path(os.environ.get("MODULAR_CACHE_DIR") or Path.home() / ".cache/modular")
    assert [path.name for path in cache.glob(".max_cache/mof/mef/*")] == ["26.7.0"]
    assert verdict["verdict"] == "parity"
    assert "agrees with the reference (MAX 26.6.0" in verdict["notes"][0]
    port = write_adapter_port(tmp_path / "regressed", 'w["layers.2.mlp.down_proj.weight"] *= 1.01')
    outcome = run(**old, custom_architectures=port, reference_architectures="builtin")
    assert outcome.causes == [("weight_scaled", "confirmed")]
    assert outcome.verdict["notes"][0].endswith("at layers.2.mlp.")


def test_gguf_is_dumped_and_not_judged(run, tmp_path):
    writer = gguf.GGUFWriter(path := tmp_path / "model-q4_0.gguf", "llama")
    for name, tensor in load_file(checkpoint("smol", FOLDER) / "model.safetensors").items():
        values, kind = tensor.float().numpy(), gguf.GGMLQuantizationType.Q4_0
        if "q_proj" in name or "k_proj" in name:  # GGUF pairs adjacent dimensions in RoPE
            values = values.reshape(-1, 2, 32, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        for old, new in GGUF_NAMES.items():
            name = name.replace(old, new)
        name = name.replace("norm", "output_norm") if name == "norm.weight" else name
        if values.ndim == 2:
            writer.add_tensor(
                name, gguf.quantize(np.ascontiguousarray(values), kind), raw_dtype=kind
            )
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    outcome = run(encoding="q4_0", max_args=f"{{weight_path: {path}}}")
    assert (outcome.verdict["verdict"], outcome.causes) == ("inconclusive", [])
    assert "not judged" in outcome.output
