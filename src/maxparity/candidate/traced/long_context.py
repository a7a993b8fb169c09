"""A traced model, built for the length that MAX would serve, whose requests skip positions."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from maxparity.candidate.long_context import Watched
from maxparity.candidate.options import STEPPED
from maxparity.candidate.traced.allocation import unbounded
from maxparity.candidate.traced.runner import TracedModel, load_traced
from maxparity.graph.data import WEIGHT
from maxparity.graph.evaluator import Evaluator, Pass
from maxparity.graph.ops.cache import HELD
from maxparity.graph.ops.rope import TURNED_BY
from maxparity.records.long_context import Span, positions_of
from maxparity.records.plan import Candidate
from maxparity.reference.long_context.angles import Angles
from maxparity.reference.long_context.sparse_ties import KeysFirst


@contextmanager
def load_far(candidate: Candidate, length: int | None, widened: Path) -> Iterator["TracedSkipper"]:
    """With no `length`, MAX chooses it."""
    options = {**STEPPED, "enable_prefix_caching": False, "max_length": length}
    with unbounded(), load_traced(candidate, options, widened, is_verified=True) as model:
        model.state.poisons = False
        yield TracedSkipper(model)


class TracedSkipper:
    def __init__(self, runner: TracedModel) -> None:
        self.runner = runner
        self._tables: dict[tuple[Evaluator, bool], dict[int, Tensor]] = {}

    def skip(self, handle: Any, ids: Sequence[int], position: int) -> None:
        for token in ids[len(handle.tokens) : position + 1]:
            handle.update(token)
        handle.tokens.skip_processing(position - handle.tokens.processed_length)

    @contextmanager
    def watching(self, ids: Sequence[int], spans: list[Span]) -> Iterator[Watched]:
        watched, span, page = Watched(), spans[-1], self.runner.runtime.page_size

        def watch(started: Pass) -> None:
            graph = started.evaluator.graph
            for value in graph.body.arguments:
                given = started.values[value]
                if isinstance(given, Tensor) and not given.is_floating_point():
                    roles = _roles(given.long(), ids, span, page)
                    watched.inputs |= {((graph.name, value), role) for role in roles}
            started.values |= self._tables_of(started)

        def note(angles: Tensor) -> None:
            watched.angles.append(angles.float().numpy())

        held = positions_of(spans)
        with ExitStack() as stack:
            stack.callback(HELD.reset, HELD.set(torch.tensor(held)))
            stack.callback(TURNED_BY.reset, TURNED_BY.set(note))
            stack.enter_context(self.runner.watching(watch))
            stack.enter_context(Angles(span.stop - span.start, note))
            stack.enter_context(KeysFirst(held, self.runner.state.exact))
            yield watched

    def _tables_of(self, started: Pass) -> dict[int, Tensor]:
        """A table with a row for each position may outgrow what the evaluator keeps."""
        evaluator = started.evaluator
        if (key := (evaluator, started.exact)) not in self._tables:
            self._tables = {k: v for k, v in self._tables.items() if k[1] == started.exact}
            tables = self._tables[key] = {}
            for value in _long_tables(evaluator, self.runner.runtime.max_length):
                table = started.read(value, wide=False)
                alike = (t for t in tables.values() if t.dtype == table.dtype and t.equal(table))
                tables[value] = next(alike, table)
        return self._tables[key]


def _long_tables(evaluator: Evaluator, length: int) -> set[int]:
    weighted: set[int] = set()
    for value, op in evaluator.fixed.items():
        if op.kind == WEIGHT or weighted.intersection(op.operands):
            weighted.add(value)
    read = {value for op, _ in evaluator.steps(evaluator.graph.body) for value in op.reads()}
    tables = (read & evaluator.fixed.keys()) - weighted
    return {v for v in tables if any(int(dim) >= length for dim in evaluator.graph.types[v].dims)}


def _roles(given: Tensor, ids: Sequence[int], span: Span, page: int) -> Iterator[str]:
    """Name what an integer input would rightly be."""
    rows = given.reshape(-1, given.shape[-1]).tolist() if given.ndim and given.numel() else [[]]
    wanted = {
        "token ids": list(ids[span.start : span.stop]),
        "positions": list(range(span.start, span.stop)),
        "cache length": [span.start],
    }
    yield from (role for role, row in wanted.items() if all(own == row for own in rows))
    if given.ndim == 2 and len(rows[0]) >= (count := -(-span.stop // page)):
        pages = rows[0][:count]
        freed = pages.count(pages[0])  # those behind a window, which all name one page
        if len(set(pages[freed - 1 :])) == count - freed + 1:
            yield "page table"
