"""A port with a Mojo kernel of its own."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks.traced import settings_of
from maxparity.api import open_run

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples/mojo_kernel"


@pytest.fixture
def port(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "mojo_kernel")


@pytest.fixture
def check(verdict_of_port, port, tmp_path, own_compile_cache):
    def run(row, **more):
        settings = settings_of(row, tmp_path) | {"custom_architectures": str(port)} | more
        return verdict_of_port(**settings), open_run(settings["out"])

    return run


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def compiled():
    return set(Path(os.environ["MODULAR_CACHE_DIR"]).glob(".max_cache/mof/mef/*/*"))


def test_a_kernel_that_forgets_its_tail_is_found_and_an_edit_to_python_compiles_nothing(
    check, port
):
    verdict, run = check("llama+cpu")
    (finding,) = verdict.findings
    assert (finding.cause, finding.status, finding.sites[0]) == (
        "kernel",
        "confirmed",
        "layers.0.mlp",
    )
    assert "silu_gate (mojo_kernel/kernels/gate.mojo, line 11)" in finding.detail
    assert "ops.custom" in finding.source.text
    gate, _ = np.load(run.entry("dump_max") / "inputs-silu_gate.npz").values()
    assert len(gate) % 4

    before = compiled()
    replace(port / "__init__.py", "gated.tensor)", "gated.tensor * 1.5)")
    assert check("llama+cpu")[0].verdict == "graph"
    assert compiled() == before != set()


def test_without_a_gpu_the_ports_own_pytorch_stands_in(check):
    verdict, _ = check("llama")
    assert verdict.checked["traced_graph"] == "passed", verdict.summary
    assert any("silu_gate" in note and "has not run" in note for note in verdict.notes)


@pytest.mark.long
def test_for_a_pretend_gpu_the_ports_kernel_must_compile(check, port):
    """The example's kernel takes float32 only, and the model is in bfloat16."""
    settings = {"waive": [], "kernel_seconds": 60}
    (finding,) = check("llama", **settings)[0].findings
    assert (finding.cause, finding.source.text.count("ops.custom")) == ("kernel_limit", 1)
    assert finding.fix.startswith("Correct the port's kernel")
    replace(port / "kernels/gate.mojo", "DType.float32", "DType.bfloat16")
    assert check("llama", **settings)[0].gates["check_graph"]


@pytest.mark.long
def test_a_kernel_that_is_wrong_only_at_other_sizes_is_a_note(check, port):
    kernel = port / "kernels/gate.mojo"
    replace(kernel, "TOKENS_AT_ONCE = 4", "TOKENS_AT_ONCE = 1")
    replace(kernel, "range(output.dim_size(1))", "range(output.dim_size(1) // 8 * 8)")
    verdict, _ = check("llama+cpu")
    assert verdict.checked["traced_graph"] == "passed", verdict.summary
    assert any("silu_gate" in note and "wrong at other sizes" in note for note in verdict.notes)


@pytest.mark.long
def test_a_16_bit_kernel_that_takes_any_type_is_evaluated_in_float32(check, port):
    kernel = port / "kernels/gate.mojo"
    replace(kernel, "TOKENS_AT_ONCE = 4", "TOKENS_AT_ONCE = 1")
    replace(kernel, "def execute(", "def execute[kind: DType](")
    replace(kernel, "dtype=DType.float32", "dtype=kind")
    replace(kernel, "gate.load[1](at)", "gate.load[1](at).cast[DType.float32]()")
    replace(kernel, "x / (1 + exp(-x)) *", "(x / (1 + exp(-x)) * 1.003).cast[kind]() *")
    source = port / "__init__.py"
    replace(source, "import TensorValue", "import DeviceRef, TensorValue")
    replace(
        source,
        "(gated,) =",
        "gate, up = (y.to(DeviceRef.CPU()) for y in (gate, up))\n        (gated,) =",
    )
    replace(source, "gated.tensor)", "gated.tensor.to(TensorValue(x).device))")
    verdict, _ = check("llama")
    assert (verdict.verdict, verdict.findings[0].sites[0]) == ("graph", "layers.0.mlp")
