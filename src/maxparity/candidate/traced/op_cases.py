"""Records chosen ops of one evaluation, with their values, so that each can be compiled alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from maxparity.candidate.traced.runner import TracedModel
from maxparity.graph.data import Op
from maxparity.graph.evaluator import Pass
from maxparity.graph.numbers import Memory, widened
from maxparity.graph.ops.table import TABLE
from maxparity.records.graph import OpRow
from maxparity.store.dumps.tensors import Array

MOST_IN_A_CONSTANT = 8  # values. Some kernels need an axis or a size while they compile


class Recorded(NamedTuple):
    op: dict[str, Any]  # as candidate/compiled/one_op.py takes it
    values: dict[str, Array]
    source: int


def record(model: TracedModel, ids: Sequence[int], rows: list[OpRow]) -> list[Recorded]:
    """Evaluate a prompt as declared. Ops that only move values, or span devices, are left out."""
    wanted = {(row.kind, *row.operands, *row.results) for row in rows}
    recorded: dict[Op, Recorded] = {}

    def before(run: Pass, op: Op) -> None:
        computes = op.kind in TABLE and not TABLE[op.kind].moves and "distributed" not in op.kind
        is_wanted = (op.kind, *op.operands, *op.results) in wanted and op not in recorded
        if is_wanted and computes and op.spelling and op.operands and not op.blocks:
            values = {f"in{at}": _array(run.read(value)) for at, value in enumerate(op.operands)}
            recorded[op] = Recorded({"kind": op.kind}, values, op.source)

    def after(run: Pass, op: Op) -> None:
        if op in recorded and "name" not in recorded[op].op:
            _complete(recorded[op], run, op)

    def watch(run: Pass) -> None:
        run.before, run.after = before, after

    model.state.exact = False
    with model.watching(watch):
        model.prefill(ids)
    return list(recorded.values())


def _complete(recorded: Recorded, run: Pass, op: Op) -> None:
    def describe(value: int, array: Array) -> dict[str, Any]:
        kind = run.types[value]
        is_small = array.size <= MOST_IN_A_CONSTANT and kind.device.startswith("cpu")
        return {
            "dtype": kind.dtype,
            "shape": list(array.shape),
            "device": kind.device,
            "is_buffer": kind.is_buffer,
            "is_constant": is_small and value in run.evaluator.fixed,
        }

    values, spelling = recorded.values, op.spelling
    assert spelling is not None
    values |= {f"out{at}": _array(run.read(value)) for at, value in enumerate(op.results)}
    buffers = (pair for pair in enumerate(op.operands) if run.types[pair[1]].is_buffer)
    values |= {f"after{at}": _array(run.read(value)) for at, value in buffers}
    recorded.op.update(
        spelling.described,
        operands=[describe(value, values[f"in{at}"]) for at, value in enumerate(op.operands)],
        results=[describe(value, values[f"out{at}"]) for at, value in enumerate(op.results)],
    )


def _array(value: Tensor | Memory) -> Array:
    """A kernel may rightly read past the end of a request, and mask it, so fresh pages are 0."""
    if isinstance(value, Memory):
        return widened(value.real).nan_to_num().numpy()
    return value.numpy().copy()
