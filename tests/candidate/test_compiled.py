"""A small model that is compiled with taps. It is its own control, so they share the compile."""

import subprocess
import sys
from functools import partial

import pytest

from maxparity.api import open_run
from support.models import save_model
from support.ports import line_of, write_adapter_port, write_mlp_port

pytestmark = pytest.mark.slow
# No kernel of MAX is known to be wrong on a CPU, so the evaluator is made to differ from one.
DIFFERING = """
    from maxparity.graph.ops.table import TABLE
    TABLE["relu"] = TABLE["silu"]
"""


@pytest.fixture
def judge(verdict_of_port, tmp_path_factory, own_compile_cache):
    model = save_model(
        tmp_path_factory.getbasetemp() / "compiled",
        num_hidden_layers=2,
        head_dim=32,
        hidden_size=128,
    )
    return partial(verdict_of_port, model=model, control_model=model, devices="cpu")


def test_always_compiles_with_taps_and_both_paths_tell_one_finding(judge, tmp_path):
    port = write_adapter_port(tmp_path / "my_port", 'w["layers.1.mlp.up_proj.weight"] *= 1.5')
    verdict = judge(port, compile="always")
    (finding,) = verdict.findings
    assert (finding.cause, finding.status) == ("weight_scaled", "confirmed")
    assert (finding.source.file, finding.source.line) == (
        "my_port/__init__.py",
        line_of(port, "*="),
    )
    assert (verdict.checked["traced_graph"], verdict.checked["compiled_graph"]) == ("failed",) * 2
    run = open_run(tmp_path / "out")
    assert run.runner == "compiled"
    assert run.entry("dump_traced") != run.entry("dump_max")


@pytest.mark.long
def test_an_op_that_compiles_to_something_else_gets_a_standalone_script(judge, tmp_path):
    port = write_mlp_port(
        tmp_path / "my_port", "return self.down_proj(ops.relu(gate) * up)", DIFFERING
    )
    verdict = judge(port)
    (finding,) = verdict.findings
    assert (verdict.checked["traced_graph"], verdict.checked["compiled_graph"]) == (
        "passed",
        "failed",
    )
    assert (finding.sites, finding.owner) == (["layers.1.mlp"], "max")
    assert finding.source.line == line_of(port, "ops.relu")
    script = tmp_path / "out/max_op_fault/one_op.py"
    assert "maxparity" not in script.read_text()
    shown = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (shown.returncode, shown.stdout[:5]) == (1, "relu:"), shown.stderr
