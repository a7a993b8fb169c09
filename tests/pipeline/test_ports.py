"""A MAX port through the whole pipeline, edit after edit."""

from functools import partial

import pytest

from maxparity.api import open_run
from maxparity.errors import StageError
from support.ports import line_of, write_mlp_port

RIGHT = "return self.down_proj(ops.silu(gate) * up)"
WRONG = RIGHT.replace("silu", "relu")


@pytest.mark.slow
def test_a_crash_a_fault_and_its_mending_share_their_workers(verdict_of_port, tmp_path):
    verdict_of = partial(verdict_of_port, devices="cpu", compile="never")
    port = write_mlp_port(tmp_path / "my_port", RIGHT, "import ctypes; ctypes.string_at(0)")
    with pytest.raises(StageError, match=r"preflight crashed \(Segmentation fault"):
        verdict_of(port)

    (finding,) = verdict_of(write_mlp_port(port, WRONG)).findings
    assert (finding.sites, finding.cause) == (["layers.1.mlp"], "activation")
    assert finding.source.line == line_of(port, WRONG)
    validated = open_run(tmp_path / "out").entry("validate_comparator")

    assert verdict_of(write_mlp_port(port, RIGHT)).gates["check_graph"]
    assert open_run(tmp_path / "out").entry("validate_comparator") == validated
