"""MAX's op log, and the times of its lines."""

import os
import sys
import time

import pytest

from maxparity.errors import StageError
from maxparity.profile.op_log import BEGIN, END, read_passes, sites_of, stamped_lines
from maxparity.profile.records import OpCost


def traced(*ops):
    blank = {"phase": "decode", "source": 0, "operands": [], "results": [], "device": "cpu:0"}
    blank |= {"to_host": False, "bits": 32, "shape": []}
    return [OpCost(kind=kind, site=site, **blank) for kind, site in ops]


def test_an_op_inside_another_and_one_outside_a_pass_are_not_counted():
    lines = [
        "[OP] LAUNCH concat [id=0] target=cpu:0",
        "[OP] COMPLETE concat [id=0] target=cpu:0",
        f"{BEGIN}decode",
        "[OP] LAUNCH matmul [id=1] target=cpu:0",
        "[OP] LAUNCH matmulmo.matmul [id=2] target=cpu:0",
        "[OP] COMPLETE matmulmo.matmul [id=2] target=cpu:0",
        "[OP] COMPLETE matmul [id=1] target=cpu:0",
        END,
    ]
    assert read_passes(enumerate(lines)) == {"decode": [(5, [("matmul", 3)])]}


def test_fused_ops_get_their_site_and_an_ambiguous_one_gets_none():
    names = ["gather", "composite.rms_norm_residual_add", "matmul", "Elementwise(silu)", "matmul"]
    start = [("gather", "embed"), ("reduce.rms_norm", "norm"), *[("matmul", "mlp")] * 2]
    placed = sites_of(names, traced(*start, ("matmul", "mlp")))
    assert placed == ["embed", "norm", "mlp", "mlp", "mlp"]
    assert sites_of(names, traced(*start, ("matmul", "head"))) is None
    assert sites_of(names[2:], traced(*start)) is None


def test_a_line_has_the_time_of_its_writing_and_not_of_its_reading():
    code = "import os, time; os.write(2, b'[a\\n[b'); os.write(2, b'\\n'); time.sleep(0.2)"
    lines = stamped_lines([sys.executable, "-c", f"{code}; os.write(2, b'[c\\n'); 1/0"], os.environ)
    next(lines)
    time.sleep(0.5)
    (early, first), (late, second) = next(lines), next(lines)
    assert (first, second, late - early >= 0.2) == ("[b", "[c", True)
    with pytest.raises(StageError, match="status 1"):
        list(lines)
