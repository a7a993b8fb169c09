"""Real MAX, where each test costs compiles of its own: `pixi run test-long`.

They share the store in results/, so they resume. MAX_26_6_PYTHON names an interpreter with 26.6.
"""

import os
import shutil
from pathlib import Path

import pytest

from benchmarks.checkpoints import checkpoint
from benchmarks.serving_cases import SERVING_CASES
from benchmarks.sweep import seeded
from maxparity.api import open_run
from maxparity.candidate.served.server import serving
from support.checkout import ROOT, snakemake
from support.gguf_file import write_gguf
from support.ports import write_adapter_port, write_port

pytestmark = pytest.mark.long
FOLDER = ROOT / "results/benchmark"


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


def test_gguf_is_compiled_and_served_within_its_own_noise(run, tmp_path):
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_attention_heads": 8}
    model = shutil.copytree(seeded(FOLDER / "gguf", "llama", **sizes), tmp_path / "model")
    write_gguf(model, path := tmp_path / "model-q4_k.gguf")
    outcome = run(model=model, encoding="q4_k", max_args=f"{{weight_path: {path}}}")
    assert (outcome.verdict["verdict"], outcome.causes) == ("parity", [])
