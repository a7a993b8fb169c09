"""Judges the logits of a scenario."""

import logging
import traceback
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from maxparity.candidate.interface import Runner
from maxparity.compare.measure.metrics import relative_error
from maxparity.compare.measure.sightings import RerouteResult, SeenRow
from maxparity.errors import raise_if_out_of_memory
from maxparity.records.evidence.decoding import Miss
from maxparity.records.serving import Request, Scenario
from maxparity.serving.decoding.expected import Expected
from maxparity.serving.decoding.scenarios import whole_prefill
from maxparity.serving.decoding.scheduler import LogitRow, play
from maxparity.store.dumps.tensors import Array

MOST_LONE_ROWS = 3  # more than these, and than half of all, are no near-ties that went unfound

_log = logging.getLogger(__name__)


@dataclass
class Judgement:
    rows: list[LogitRow] = field(default_factory=list)  # those that could be judged
    expected: list[Array] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    excesses: list[float] = field(default_factory=list)  # the errors in limits
    misses: list[Miss] = field(default_factory=list)
    undecided: list[Miss] = field(default_factory=list)  # they may follow from near-ties of experts

    @property
    def excess(self) -> float:
        """The highest error, in limits. Nothing that went unjudged passes."""
        return max([*self.excesses, *(miss.excess for miss in self.misses)], default=np.inf)

    def first_miss(self, scenario: Scenario) -> Miss | None:
        """Of requests in a row, only the last can show what the others left behind."""
        least = len(scenario.requests) - 1 if scenario.condition == "previous_request" else 0
        return next((miss for miss in self.misses if miss.request >= least or miss.raised), None)

    def rows_of(self, miss: Miss) -> tuple[Array, Array]:
        places = [(row.request, row.position) for row in self.rows]
        at = places.index((miss.request, miss.position))
        return self.rows[at].logits, self.expected[at]


class Judge:
    """Holds logits to the reference's or, where it has none, to the model's own whole prefill."""

    def __init__(
        self,
        runner: Runner,
        ids: Mapping[str, list[int]],
        expected: Expected,
        against_itself: bool = False,
    ) -> None:
        self._runner, self._ids, self._expected = runner, ids, expected
        self._against_itself = against_itself
        self._vocabulary = None if against_itself else expected.vocabulary  # padding may be masked
        self._own: dict[tuple[str, int], Array] = {}

    def __call__(self, scenario: Scenario) -> Judgement:
        judged, crash = Judgement(), None
        last = LogitRow(0, "", 0, range(1), np.empty(0))
        try:
            for request in scenario.requests if scenario.condition != "teacher_forced" else ():
                self._prefill_whole(request)
            for rows in play(self._runner, scenario, self._ids):
                for last in rows:
                    self._note(scenario.requests[last.request], last, judged)
        except Exception as error:  # the port's own failure under this condition is a result
            raise_if_out_of_memory()
            _log.exception("The model raised in scenario %s", scenario.condition)
            raised = traceback.format_exception_only(error)[-1].strip()[:400]
            crash = _miss(last, np.inf, 0).model_copy(update={"raised": raised})
        errors = np.array(judged.errors)
        places = [("" if self._against_itself else row.probe, row.position) for row in judged.rows]
        limits = self._expected.limits(places, errors) if places else errors
        outcomes = self._outcomes(judged, limits, np.flatnonzero(errors > limits).tolist())
        judged.excesses = (errors / limits).tolist()
        for at, outcome in sorted(outcomes.items()):
            if outcome == "reproduced":
                judged.excesses[at] = 0
            else:
                kind = judged.misses if outcome == "wrong" else judged.undecided
                kind.append(_miss(judged.rows[at], errors[at], limits[at]))
        if crash:
            judged.misses.append(crash)
        return judged

    def first_miss(self, scenario: Scenario) -> Miss | None:
        return self(scenario).first_miss(scenario)

    def _outcomes(
        self, judged: Judgement, limits: Array, off: list[int]
    ) -> dict[int, RerouteResult]:
        """A mixture's row that is off is right if the reference gives it with other experts."""
        outcomes: dict[int, RerouteResult] = dict.fromkeys(off, "wrong")
        if self._against_itself or not (reroute := self._expected.reroute):
            return outcomes
        requests: dict[int, list[int]] = defaultdict(list)
        for at in off:
            requests[judged.rows[at].request].append(at)
        for own in requests.values():
            rows = [judged.rows[at] for at in own]
            seen = [
                SeenRow(row.position, row.logits, limits[at], self._expected.columns(row.logits))
                for at, row in zip(own, rows, strict=True)
            ]
            found = reroute(rows[0].probe, self._ids[rows[0].probe], seen)
            outcomes.update(zip(own, found, strict=True))
        left = [at for at in off if outcomes[at] != "reproduced"]
        if len(left) > max(len(judged.rows) / 2, MOST_LONE_ROWS):
            outcomes.update(dict.fromkeys(left, "wrong"))
        return outcomes

    def _prefill_whole(self, request: Request) -> None:
        length = request.prompt + request.steps
        is_unknown = not (
            self._expected.depends_on_path or self._expected.rows(request, length - 1)
        )
        if (self._against_itself or is_unknown) and (request.probe, length - 1) not in self._own:
            ((row,),) = play(self._runner, whole_prefill(request), self._ids)
            self._own[request.probe, length - 1] = row.logits[: self._vocabulary]

    def _note(self, request: Request, row: LogitRow, judged: Judgement) -> None:
        right = [] if self._against_itself else self._expected.rows(request, row.position)
        if not right and (whole := self._own.get((row.probe, row.position))) is not None:
            right = [whole]
        logits = row.logits
        if right and len(logits) < (self._vocabulary or 0):  # the port has returned something else
            logits = np.resize(logits, self._vocabulary or 0)
        own = [
            logits[slice(len(r)) if self._against_itself else self._expected.columns(r)]
            for r in right
        ]
        errors = [
            float(relative_error(x[None], r[None])[0]) for x, r in zip(own, right, strict=True)
        ]
        if errors:
            best = int(np.argmin(errors))
            judged.rows.append(replace(row, logits=own[best].copy()))
            judged.expected.append(right[best])
            judged.errors.append(errors[best])


def _miss(row: LogitRow, error: float, limit: float) -> Miss:
    return Miss(request=row.request, step=row.step, position=row.position, error=error, limit=limit)
