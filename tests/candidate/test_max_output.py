"""What MAX 26.7 prints when a check fires, shortened. The long tests make it fire."""

from pathlib import Path

from maxparity.candidate.compiled.max_output import FINISHED, LOADED, read_check

NAN = f"""{LOADED}
Traceback (most recent call last):
  File "/store/snapshot/my_port/model.py", line 90, in execute
ValueError: An error occurred in kernel entry point named "__custom__nan_check_raise_94_async":
NaN/Inf detected in ' map.iter.opaque %170' (!mo.tensor<[total_seq_len, 576], f32>): 13 NaN, 0 Inf

Source Traceback:
  File "/store/snapshot/my_port/mlp.py", line 12, in __call__
  File "/env/site-packages/max/nn/layer/layer.py", line 979, in __call_with_hooks
  File "/env/site-packages/max/nn/linear.py", line 614, in linear
  File "/env/site-packages/max/graph/value.py", line 1245, in __matmul__
  File "/env/site-packages/max/graph/ops/matmul.py", line 79, in matmul
"""


def test_the_op_and_the_lines_that_built_it():
    check = read_check("nan_check", NAN, 1, Path("/store/snapshot"))
    assert (check.fired, check.op) == (True, "matmul")
    assert check.python_line == (
        "max/nn/linear.py, line 614, in linear, called from my_port/mlp.py, line 12, in __call__"
    )


def test_without_a_source_traceback_the_op_is_the_compilers_label():
    check = read_check("nan_check", NAN.partition("Source")[0], 1, None)
    assert (check.op, check.python_line) == ("map.iter.opaque %170", None)


def test_a_crash_is_neither_a_pass_nor_a_finding():
    assert read_check("nan_check", f"{LOADED}\nValueError: cannot convert NaN", 1, None) is None
    assert not read_check("nan_check", f"{LOADED}\n{FINISHED}", 0, None).fired
