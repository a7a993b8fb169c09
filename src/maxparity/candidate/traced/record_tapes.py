"""Records the sublayers of a traced graph, as the evaluator computes them."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes  # nothing public suspends a mode

from maxparity.candidate.traced.runner import TracedModel
from maxparity.graph.data import Op, identity_of
from maxparity.graph.evaluator import Pass
from maxparity.graph.numbers import Memory, widened
from maxparity.graph.ops.attention import QUERIES_AT_ONCE
from maxparity.records.graph import OpRow
from maxparity.records.tape import Operation
from maxparity.records.verdict import Source
from maxparity.reference.replay.tape import Recorder, Tape

LONGEST_VECTOR = 256  # of RoPE's frequencies. Its positions are more
MOST_QUERIES = 4096  # whose scores are one result, as they are in the reference


class _Sublayer:
    def __init__(self, rows: Sequence[OpRow], sources: Sequence[Source]) -> None:
        self.recorder = Recorder(lambda _: self._source)
        self._sources, self._source = sources, sources[0]
        self._made = {value for row in rows for value in row.results}
        self._seen: Counter[object] = Counter()
        self._contexts: dict[Op, str] = {}
        self._running: list[Op] = []  # more than one inside a loop or a branch

    def before(self, run: Pass, op: Op) -> None:
        for value in (value for value in op.operands if value not in self._made):
            if isinstance(given := run.values.get(value), Tensor) and given.is_floating_point():
                self.recorder.add_input(given)
        for value in op.operands:
            if isinstance(memory := run.values.get(value), Memory):
                run.values[value] = _RecordedMemory(memory.real, memory.shadow, memory.losses)
        if op not in self._contexts:
            # The shards of an op share a context, and two ops of one line do not.
            key = op.source, op.kind, *(run.types[value].device for value in op.operands[:1])
            self._seen[key] += 1
            owner = op.module.rpartition(".")[2]
            owner = "norm" if "norm" in owner else ""
            self._contexts[op] = f"{op.source} {op.kind} {self._seen[key]} {owner}"
        self.recorder.context, self._source = self._contexts[op], self._sources[op.source]
        if not self._running:
            self.recorder.__enter__()
        self._running.append(op)

    def after(self) -> None:
        self._running.pop()
        if not self._running:
            self.recorder.__exit__(None, None, None)  # type: ignore[no-untyped-call]

    def close(self) -> None:
        while self._running:
            self.after()


class _RecordedMemory(Memory):
    """Shows a recording its reads and writes, and hides how the evaluator keeps its exact copy."""

    @property
    def _held(self) -> Tensor:
        return self.real if self.shadow is None else self.shadow

    def __getitem__(self, index: Any) -> Tensor:
        shown = widened(self._held[index]).clone()
        with _disable_current_modes():
            return shown.copy_(super().__getitem__(index))

    def __setitem__(self, index: Any, value: Tensor) -> None:
        self._held[index] = value.to(self._held.dtype)
        with _disable_current_modes():
            super().__setitem__(index, value)


def tables_of(model: TracedModel, rows: Sequence[OpRow]) -> Tape:
    """Record the short vectors that no token reaches, such as RoPE's frequencies, op by op."""
    sources, tape, numbers = model.tracer.sources.rows(), Tape([], []), dict[int, int]()
    evaluators = [program.evaluator for program, _ in model.tracer.programs]
    for row in (row for row in rows if row.is_fixed and not row.weight):
        value = row.results[0]
        evaluator = next(found for found in evaluators if value in found.fixed)
        kind = evaluator.graph.types[value]
        if kind.is_float and len(kind.dims) == 1 and 1 < int(kind.dims[0]) <= LONGEST_VECTOR:
            parents = [numbers[operand] for operand in row.operands if operand in numbers]
            source = Source.model_validate(sources[row.source].model_dump())
            numbers[value] = len(tape.values)
            tape.operations.append(
                Operation(place=str(value), name=row.kind, parents=parents, source=source)
            )
            tape.values.append(evaluator.fixed_value(value, wide=True, exact=True).float())
    return tape


def attach_to_ops(
    model: TracedModel, cones: Sequence[Sequence[OpRow]], stack: ExitStack
) -> list[Recorder]:
    """Return a recorder for each cone. They record the next pass, if `stack` lasts that long."""
    sources = [Source.model_validate(row.model_dump()) for row in model.tracer.sources.rows()]
    sublayers = [_Sublayer(rows, sources) for rows in cones]
    owners = {
        identity_of(row): sublayer
        for rows, sublayer in zip(cones, sublayers, strict=True)
        for row in rows
    }

    def owner(op: Op) -> _Sublayer | None:
        return owners.get(identity_of(op))

    def before(run: Pass, op: Op) -> None:
        if sublayer := owner(op):
            sublayer.before(run, op)

    def after(_: Pass, op: Op) -> None:
        if sublayer := owner(op):
            sublayer.after()

    def watch(run: Pass) -> None:
        run.before, run.after = before, after

    for sublayer in sublayers:
        stack.callback(sublayer.close)
    stack.callback(QUERIES_AT_ONCE.reset, QUERIES_AT_ONCE.set(MOST_QUERIES))
    stack.enter_context(model.watching(watch))
    return [sublayer.recorder for sublayer in sublayers]
