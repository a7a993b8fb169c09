"""check_kernels on a CPU's real kernels, of which two are known to be wrong."""

import json
import subprocess
import sys

import pytest

from support.command import maxparity
from support.gguf_file import write_gguf
from support.models import save_model
from support.ports import SINKS, line_of, write_port

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    model = save_model(folder / "model", intermediate_size=64, num_hidden_layers=5)
    write_gguf(model, weights := folder / "model-q4_0.gguf", "Q4_0")
    port = write_port(folder / "my_port", SINKS)
    settings = {"model": model, "custom_architectures": port, "encoding": "q4_0", "devices": "cpu"}
    settings |= {"max_args": f"{{weight_path: {weights}}}", "out": "out", "store": "store"}
    words = [f"{key}={value}" for key, value in settings.items()]
    status, output = maxparity("check_kernels", *words, cwd=folder)
    ops = json.loads((folder / "out/kernels.json").read_text())["ops"]
    return status, output, {op["op"]: op for op in sorted(ops, key=lambda op: op["result"])}, port


def test_the_two_known_faults_are_found_and_nothing_else(checked):
    status, output, ops, _ = checked
    results = {name: op["result"] for name, op in ops.items()}
    wrong = {"mo.mha.ragged.paged.sink_weights", "ggml_q4_0_dequantize"}
    assert results == {name: "differs" if name in wrong else "agrees" for name in ops}, output
    assert wrong | {"vroom_q4_0_matmul", "reduce.rms_norm"} < ops.keys()
    assert all(
        op["cases"] > 100 and not op["script"] for name, op in ops.items() if name not in wrong
    )
    assert status == 1
    assert output.rstrip().endswith("2 differs, 0 compiles, 0 refused.")


def test_a_failure_is_shrunk_and_has_its_sites_and_its_line(checked):
    _, output, ops, port = checked
    sinks = ops["mo.mha.ragged.paged.sink_weights"]
    assert "on a prompt of 129 tokens" in sinks["detail"]
    assert sinks["sites"] == [f"layers.{layer}.self_attn" for layer in range(5)]
    assert sinks["source"]["line"] == line_of(port, "sink_weights=sinks")
    assert "layers.0-4.self_attn: kernel_differs (confirmed)" in output


@pytest.mark.parametrize("op", ["mo.mha.ragged.paged.sink_weights", "ggml_q4_0_dequantize"])
def test_the_script_fails_with_max_alone(checked, op):
    script = checked[2][op]["script"]
    command = [sys.executable, "-c", WITHOUT_US, script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode < 0 or done.stdout.startswith(f"{op}: the relative error"), done.stderr
    assert done.returncode != 0


WITHOUT_US = """
import runpy, sys
sys.modules["maxparity"] = sys.modules["torch"] = None
runpy.run_path(sys.argv[1], run_name="__main__")
"""
