"""Tries small edits, the likeliest first, until one mends a fault. Then it looks for a better."""

import ast
import heapq
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path

from maxparity.candidate.traced.editing import Editor
from maxparity.candidate.traced.tracing.sources import Sources
from maxparity.diagnose import budget
from maxparity.diagnose.edits.data_flow import DataFlow, Part
from maxparity.diagnose.edits.execution import Execution
from maxparity.diagnose.edits.mends import mend_of
from maxparity.diagnose.edits.missing_steps import missing_steps
from maxparity.diagnose.edits.other_structure import of_statement, other_structure
from maxparity.diagnose.edits.other_values import other_values
from maxparity.diagnose.edits.proposals import Context, Proposal, expressions, values_of
from maxparity.diagnose.edits.rewriting import text_edit
from maxparity.diagnose.edits.scopes import ALIKE, SMALL, is_number, likeness
from maxparity.diagnose.edits.statements import Statement
from maxparity.diagnose.edits.trials import Load, Test, Trials
from maxparity.records.diagnosis import Clues, EditSearch
from maxparity.records.evidence.edits import NoPatch, TextEdit
from maxparity.records.plan import Port

# An edit's turn is its oddness, plus its distance from the fault, plus these.
FAR = 4  # the distance of what the data flow does not reach
NO_HOLDER = 0.7  # for lines without the wrong number, if some have it
NAMED_AS_THE_CAUSE = 0.5  # the distance of a `sliding_window=` from that cause
IN_MAX = 1.5  # where there is a port
# For each earlier edit with that result: of the same expression, and of the same part.
NO_EFFECT, NO_BUILD = (1.5, 0.4), (0.3, 0.05)

_log = logging.getLogger(__name__)


def search(
    load: Load,
    test: Test,
    thorough: Test,
    clues: Clues,
    port: Port | None,
    scratch: Path,
    seconds: float,
    shorter: Load | None = None,
) -> EditSearch:
    """An edit must pass `test`, which is quick, and then `thorough`.

    `shorter` loads the model's first layers. The trials use it if it shows the very same error.
    """
    execution = Execution(Sources(port).is_own)
    with execution.watching(), load() as model:
        error = test(model)
    editor = Editor(port)
    every = (Trials(own, editor, scratch) for own in (shorter, load) if own)
    trials = next(
        (own for own in every if math.isclose(own.unedited(test), error, rel_tol=1e-3)), None
    )
    # With no error, any edit would seem to mend it. With another each time, any might.
    if trials is None or error <= 1:
        return EditSearch()
    searcher = _Searcher(execution, clues, port, trials, (test, thorough))
    started = time.monotonic()
    found = list(islice(searcher.mending(searcher.queue(searcher.starts()), seconds), 1))
    taken = time.monotonic() - started
    if found:
        found += searcher.mending(searcher.better_than(found[0]), budget.BETTER_SECONDS)
    found.sort(key=searcher.preference)
    best = [own for mending in found for own in (mending, *mending.others)][: budget.PROOFS]
    return EditSearch(
        mends=[mend_of(own, found, port) for own in best],
        trials=len(trials),
        seconds=taken,
        is_exhausted=not found and taken < seconds,
    )


class _Searcher:
    def __init__(
        self,
        execution: Execution,
        clues: Clues,
        port: Port | None,
        trials: Trials,
        tests: tuple[Test, Test],
    ) -> None:
        self._execution, self._port, self._trials = execution, port, trials
        self._statements, (self._test, self._thorough) = execution.statements, tests
        self._context = Context(DataFlow(self._statements), clues, execution.shapes)
        self._setbacks: dict[object, float] = defaultdict(float)
        self._tried: set[TextEdit] = set()
        if clues.are_proved:  # another branch may hide the fault, and leave it where it is
            behind = self._context.flow.distances(self.starts(), by_guards=False)
            self._statements = list(dict.fromkeys(part.statement for part in behind))

    def starts(self) -> dict[Part, float]:
        found: dict[Part, float] = {}
        for file in self._execution.files:
            for start in self._context.clues.starts:
                is_there = str(file.path).endswith(f"/{start.file}")
                if is_there and (statement := file.at_line.get(start.line)):
                    part = Part(statement)
                    found[part] = min(found.get(part, FAR), start.distance)
        parts = [part for own in self._statements for part in self._context.flow.parts(own)]
        if holders := list(filter(self._holds_a_wrong_number, parts)):
            found = {part: distance + NO_HOLDER for part, distance in found.items()}
        for part in parts:
            name = part.keyword or part.statement.given_to
            fit = max((likeness(name, cause) for cause in self._context.clues.causes), default=0)
            if fit >= ALIKE:
                found[part] = min(found.get(part, FAR), NAMED_AS_THE_CAUSE + 1 - fit)
        return found | dict.fromkeys(holders, 0)

    def _holds_a_wrong_number(self, part: Part) -> bool:
        if not self._context.clues.wrong:
            return False
        nodes = (node for node in self._context.flow.nodes(part) if isinstance(node, ast.expr))
        values = (value for node in nodes for value in values_of(node, part.statement))
        unusual = (x for x in values if is_number(x) and abs(x) not in range(SMALL + 1))
        return self._context.is_wrong(tuple(unusual))

    def queue(self, starts: Mapping[Part, float], farthest: float = FAR) -> Iterator[Proposal]:
        """Propose the edits of a statement only when their turn may have come."""
        flow, turn = self._context.flow, count()
        distances = flow.distances(starts)

        def distance(part: Part) -> float:
            return min(distances.get(part, FAR), FAR) + self._remoteness(part.statement)

        pending: list[tuple[float, int, Statement | Proposal]] = sorted(
            (min(map(distance, flow.parts(own))), next(turn), own)
            for own in self._statements
            if min(distances.get(part, FAR) for part in flow.parts(own)) <= farthest
            or farthest == FAR
        )
        while pending:
            was, _, item = heapq.heappop(pending)
            for own in (
                proposals_for(item, self._context) if isinstance(item, Statement) else [item]
            ):
                due = own.oddness + distance(own.part) + self._setbacks[own.node]
                due += self._setbacks[own.part]
                if own is item and due <= was:
                    yield own
                else:
                    heapq.heappush(pending, (due, next(turn), own))

    def better_than(self, first: Proposal) -> Iterator[Proposal]:
        """The same value may be wrong earlier, and a step may be one too many."""
        statement = first.part.statement
        near = self.queue({first.part: 0, Part(statement): 0}, budget.BETTER_DISTANCE)
        most = self.preference(first)[0]
        plain = (own for own in near if self.preference(own)[0] <= most + 0.01)
        return islice(plain, budget.BETTER_TRIALS)

    def preference(self, own: Proposal) -> tuple[float, int]:
        oddness = own.oddness + self._remoteness(own.part.statement) + 0.5 * bool(own.no_patch)
        if not own.new:  # what can go without a trace was never needed
            oddness -= 1.5
        return round(oddness, 1), own.part.statement.order

    def mending(self, proposals: Iterator[Proposal], seconds: float) -> Iterator[Proposal]:
        deadline = time.monotonic() + seconds
        for own in proposals:
            if time.monotonic() > deadline:
                return
            if not (edit := _edit_of(own)) or edit in self._tried:
                continue
            self._tried.add(edit)
            error = self._trials.error(edit, self._test)
            _log.info("%s: %r for %r leaves %.3g", _where(own), own.new, own.old[:60], error)
            if math.isnan(error):
                self._set_back(own, *NO_BUILD)
            elif math.isfinite(error) and error == self._trials.own_error:
                self._set_back(own, *NO_EFFECT)
            elif error <= 1 and self._trials.run(edit, self._thorough) <= 1:
                yield self._loosened(own) if self._is_loose(own) else own

    def _set_back(self, own: Proposal, of_node: float, of_part: float) -> None:
        self._setbacks[own.node] += of_node
        self._setbacks[own.part] += of_part

    def _is_loose(self, own: Proposal) -> bool:
        """A high enough bound turns a stray clamp off, on these probes."""
        if not (own.rewrite and own.values and is_number(value := own.values[0])):
            return False
        is_named = any(likeness(name, own.given_to) >= ALIKE for name in own.names)
        if is_named or (isinstance(value, int) and abs(value) <= SMALL):
            return False
        other = repr(value * 1.5 if isinstance(value, float) else value + 1)
        edit = _edit_of(replace(own, rewrite=partial(own.rewrite, text=other)))
        return value != 0 and edit is not None and self._trials.error(edit, self._test) <= 1

    @staticmethod
    def _loosened(own: Proposal) -> Proposal:
        return replace(own, oddness=own.oddness + 3, no_patch=NoPatch.LOOSE_VALUE, others=[])

    def _remoteness(self, statement: Statement) -> float:
        return IN_MAX if self._port and not statement.file.is_own else 0


def proposals_for(statement: Statement, context: Context) -> Iterator[Proposal]:
    for own in expressions(statement):
        yield from other_values(own, context)
        yield from other_structure(own)
    yield from of_statement(statement)
    yield from missing_steps(statement, context)


def _edit_of(own: Proposal) -> TextEdit | None:
    try:
        return text_edit(own.part.statement, own.rewrite)
    except Exception:  # LibCST refuses an edit that would be no Python
        return None


def _where(own: Proposal) -> str:
    return f"{own.part.statement.file.path.name}:{own.part.statement.node.lineno}"
