"""Lets a changed op give another shape than was traced, as it would if it were traced again."""

from typing import Any

import torch
from torch import Tensor

from maxparity.graph.data import Op
from maxparity.graph.evaluator import Pass


def compute(run: Pass, op: Op) -> None:
    """`run` holds what the unchanged op gave. Only a table or a reduction may change in size."""
    if op.results and op.results[0] in run.evaluator.fixed:
        results = _of_a_table(run, op)
        run.values.update(zip(op.results, results, strict=True))
        return
    results = run.results_of(op)
    if op.kind.startswith("reduce."):  # along another axis. A broadcast follows
        run.values.update(zip(op.results, results, strict=True))
        return
    if op.kind == "transpose" and op.results[0] in run.values:  # a reshape usually follows
        results = [results[0].reshape(run.read(op.results[0]).shape)]
    run.hold(op, results)


def _of_a_table(run: Pass, op: Op) -> Any:
    if op.kind not in ("range", "reshape", "rebind_tensor_shape"):
        return run.results_of(op)
    before: Tensor = run.read(op.results[0])
    if op.kind == "range":
        start, stop, step = (run.read(value).item() for value in op.operands)
        if abs(stop - start) > 4 * len(before) * abs(step):
            raise ValueError("The table would be much longer.")
        return [torch.arange(start, stop, step, dtype=before.dtype)]
    given, shape = run.read(op.operands[0], wide=False), list(before.shape)
    traced = map(int, run.types[op.operands[0]].dims)
    changed = {old for old, new in zip(traced, given.shape, strict=False) if old != new}
    # The axis that has changed takes up the difference, or else the last that can.
    fits = [at for at, size in enumerate(shape) if size * given.numel() % before.numel() == 0]
    if fits:
        shape[max(fits, key=lambda at: (shape[at] in changed, shape[at] > 1, at))] = -1
    return [given.reshape(shape)]
