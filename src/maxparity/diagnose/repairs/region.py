"""Runs some ops of a pass again, with a few of them changed."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from maxparity.diagnose.repairs.resizing import compute
from maxparity.graph.data import Op
from maxparity.graph.evaluator import Pass
from maxparity.graph.numbers import Memory
from maxparity.graph.ops.table import RunError
from maxparity.graph.schedule import needed_ops
from maxparity.patching import Patches

Make = Callable[[Pass, Op], None]  # gives an op its results
Write = tuple[Tensor, Any, Tensor]  # a buffer, an index, and what was there before

WORK_OF_AN_OP = 100_000  # values that could be moved in the time that any op takes to start
_REFUSED = (RunError, RuntimeError, LookupError, TypeError, ValueError, ArithmeticError)


@contextmanager
def journalled() -> Iterator[list[Write]]:
    """Note each write to a buffer, so that it can be taken back."""
    writes, write = list[Write](), Memory.__setitem__

    def noting(memory: Memory, index: Any, value: Tensor) -> None:
        for held in (memory.real, memory.shadow):
            writes.extend([] if held is None else [(held, index, held[index].clone())])
        write(memory, index, value)

    with Patches() as patches:
        patches.set(Memory, "__setitem__", noting)
        yield writes


def _rewind(writes: list[Write], since: int = 0) -> list[Write]:
    """Return what, rewound in its turn, makes the writes again."""
    undone = []
    while len(writes) > since:
        held, index, before = writes.pop()
        undone.append((held, index, held[index].clone()))
        held[index] = before
    return undone


class _Trial(Pass):
    """A pass in which an op that fails ends it, in a loop too."""

    def __init__(self, origin: Pass, values: Mapping[int, Any], make: Make, most: float) -> None:
        super().__init__(origin.evaluator, origin.exact)
        self.adopt(origin, values)
        self._make, self._most, self.work = make, most, 0

    def apply(self, op: Op) -> None:
        self._make(self, op)
        values = (self.values.get(value) for value in (*op.operands, *op.results))
        self.work += WORK_OF_AN_OP + sum(x.numel() for x in values if isinstance(x, Tensor))
        if self.work > self._most:
            raise RunError("A loop does not end.")


class Region:
    """The ops that lead to some values. It watches a pass, and is whole after its last op."""

    def __init__(
        self, run: Pass, ops: Sequence[Op], results: Sequence[int], writes: list[Write]
    ) -> None:
        self._graph, self._fixed = run.evaluator.graph, run.evaluator.fixed
        needed, self._results, self._writes = needed_ops(self._graph, ops, results), results, writes
        self._inner = {op: [own for block in op.blocks for own in block.walk()] for op in needed}
        self.ops = [own for op in needed for own in (*self._inner[op], op)]
        # A block runs only its ops that an input reaches.
        self._steps = [op for op in self.ops if op in self._inner or self.is_fixed(op)]
        self._live = [op for op in needed if not self.is_fixed(op)]
        self._own, self._made = set(self._live), {v for op in self.ops for v in op.results}
        self._seen: dict[int, Any] = {}
        self._given: dict[int, Any] = {}
        self._since, self._base = 0, run
        self.work = 0

    def is_fixed(self, op: Op) -> bool:
        return bool(op.results) and op.results[0] in self._fixed

    def has_state(self, op: Op) -> bool:
        return self._graph.has_state(op)

    def before(self, run: Pass, op: Op) -> None:
        if op in self._own:
            self._since = len(self._writes) if op is self._live[0] else self._since
            read = (value for value in op.reads() if value not in self._made)
            self._given |= {value: run.values[value] for value in read if value in run.values}

    def ends_with(self, op: Op) -> bool:
        return bool(self._live) and op is self._live[-1]

    @contextmanager
    def opened(self, run: Pass) -> Iterator[None]:
        """Inside the block the buffers are as the region's first op found them."""
        undone = _rewind(self._writes, self._since)
        try:
            self._base = base = _Trial(run, self._given, self._noting, math.inf)
            for op in self._steps:
                base.apply(op)
            _rewind(self._writes, self._since)
            self._whole = base.work
            yield
        finally:
            self._writes += _rewind(undone)
            self._given, self._seen, self._base = {}, {}, run

    def value(self, value: int) -> Any:
        """Inside a loop, give that of its last turn. Give None in a branch that was not taken."""
        if value in self._base.values or value in self._fixed:
            return self._base.read(value)
        return self._seen.get(value)

    def first_not_finite(self) -> Op | None:
        """Follow a result that is not finite back to the op that made it from finite values."""

        def is_spoilt(value: int) -> bool:
            held = self._base.values.get(value)
            return isinstance(held, Tensor) and not held.float().isfinite().all()

        found, spoilt = None, set(filter(is_spoilt, self._results))
        for op in reversed(self._steps):
            if spoilt.intersection(op.results):
                found, spoilt = op, set(filter(is_spoilt, op.operands))
        return found

    def run(self, changes: Mapping[Op, Make]) -> list[Tensor] | None:
        """Return the results, or None if the changed ops do not fit the others."""

        def make(run: Pass, op: Op) -> None:
            changes.get(op, compute)(run, op)

        trial = _Trial(self._base, self._base.values, make, 4 * self._whole)
        try:
            for op in self._reached(changes):
                trial.apply(op)
            return [trial.read(value) for value in self._results]
        except _REFUSED:
            return None
        finally:
            self.work += trial.work
            _rewind(self._writes, self._since)

    def _reached(self, changed: Mapping[Op, Make]) -> list[Op]:
        """An op that reads a buffer needs every write to it, and any of them may reach it."""
        for with_state in (False, True):
            ops, values = [], set[int]()
            for op in self._steps:
                is_changed = any(own in changed for own in (op, *self._inner.get(op, ())))
                is_due = is_changed or (with_state and self._graph.has_state(op))
                if is_due or not values.isdisjoint(op.reads()):
                    ops.append(op)
                    values.update(op.results)
            if not any(map(self._graph.has_state, ops)):
                break
        return ops

    def _noting(self, run: Pass, op: Op) -> None:
        run.compute(op)
        if op not in self._inner:
            self._seen |= {v: run.values[v] for v in (*op.operands, *op.results) if v in run.values}
