"""Records chosen ops of one evaluation, with their values, so that each can be compiled alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from maxparity.candidate.traced.runner import TracedModel
from maxparity.candidate.traced.spelling import (
    as_bits,
    fed_values,
    meanings_of_bits,
    spelt_in_place,
)
from maxparity.graph.data import Op
from maxparity.graph.evaluator import Pass
from maxparity.graph.numbers import Memory, widened
from maxparity.graph.ops.table import TABLE
from maxparity.records.graph import OpRow
from maxparity.store.dumps.tensors import Array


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
            values = {name: _array(run, value) for name, value in fed_values(op, run.evaluator)}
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
    """The sizes are fixed, since the ops share a graph and no symbol."""
    values = recorded.values
    values |= {f"out{at}": _array(run, value) for at, value in enumerate(op.results)}
    buffers = (pair for pair in enumerate(op.operands) if run.types[pair[1]].is_buffer)
    values |= {f"after{at}": _array(run, value) for at, value in buffers}
    recorded.op.update(spelt_in_place(op, run.evaluator))
    for prefix, kinds in (("in", recorded.op["operands"]), ("out", recorded.op["results"])):
        for at, kind in enumerate(kinds):
            if (name := f"{prefix}{at}") in values:
                kind["shape"] = list(values[name].shape)
    values |= meanings_of_bits(recorded.op)


def _array(run: Pass, value: int) -> Array:
    """A kernel may rightly read past the end of a request, and mask it, so fresh pages are 0."""
    held = run.read(value)
    held = widened(held.real).nan_to_num() if isinstance(held, Memory) else held
    return as_bits(held, run.types[value].dtype).copy()
