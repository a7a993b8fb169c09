"""Judges the logits of a scenario."""

import logging
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from maxparity.compare.metrics import relative_error
from maxparity.compare.sides import ReferenceDump
from maxparity.diagnose.serving.player import Row, play
from maxparity.records.serving import Miss, Request, Scenario
from maxparity.records.taps import LOGITS
from maxparity.runners.interface import Runner
from maxparity.store.tensors import Array

_log = logging.getLogger(__name__)


@dataclass
class Played:
    rows: list[Row] = field(default_factory=list)  # those that could be judged
    expected: list[Array] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    misses: list[Miss] = field(default_factory=list)

    def rows_of(self, miss: Miss) -> tuple[Array, Array]:
        places = [(row.request, row.position) for row in self.rows]
        at = places.index((miss.request, miss.position))
        return self.rows[at].logits[: len(self.expected[at])], self.expected[at]


class Judge:
    """Holds logits to the reference's or, where it has none, to the model's own whole prefill."""

    def __init__(
        self,
        runner: Runner,
        ids: Mapping[str, list[int]],
        reference: ReferenceDump,
        is_control: bool = False,
    ) -> None:
        self._runner, self._ids, self._reference = runner, ids, reference
        self._known = [] if is_control else reference.tensors.probes
        first = reference.tensors.slot(reference.tensors.probes[0], LOGITS)
        self._vocabulary = None if is_control else first.width  # padding may be masked
        self._own: dict[tuple[str, int], Array] = {}

    def __call__(self, scenario: Scenario) -> Played:
        played, crash = Played(), None
        last = Row(0, "", 0, range(1), np.empty(0))
        try:
            for request in scenario.requests:
                self._prefill_whole(request)
            for rows in play(self._runner, scenario, self._ids):
                for last in rows:
                    self._note(last, played)
        except MemoryError:
            raise
        except Exception as error:  # the port's own failure under this condition is a result
            if "out of memory" in str(error).lower().replace("_", " "):
                raise
            _log.exception("The model raised in scenario %s", scenario.condition)
            raised = traceback.format_exception_only(error)[-1].strip()[:400]
            crash = _miss(last, np.inf, 0).model_copy(update={"raised": raised})
        errors = np.array(played.errors)
        places = [
            (row.probe if row.probe in self._known else "", row.position) for row in played.rows
        ]
        limits = self._reference.limits(LOGITS, places, errors) if places else errors
        played.misses = [
            _miss(played.rows[at], errors[at], limits[at]) for at in np.flatnonzero(errors > limits)
        ] + ([crash] if crash else [])
        return played

    def _prefill_whole(self, request: Request) -> None:
        length = request.prompt + request.steps
        if request.probe not in self._known and (request.probe, length - 1) not in self._own:
            whole = Request(probe=request.probe, prompt=length)
            scenario = Scenario(condition="teacher_forced", requests=[whole])
            ((row,),) = play(self._runner, scenario, self._ids)
            self._own[request.probe, length - 1] = row.logits[: self._vocabulary]

    def _note(self, row: Row, played: Played) -> None:
        expected = self._own.get((row.probe, row.position))
        if row.probe in self._known:
            expected = self._reference.tensors.row(row.probe, LOGITS, row.position)
        if expected is not None:
            played.rows.append(row)
            played.expected.append(expected)
            actual = row.logits[None, : len(expected)]
            played.errors.append(float(relative_error(actual, expected[None])[0]))


def _miss(row: Row, error: float, limit: float) -> Miss:
    return Miss(request=row.request, step=row.step, position=row.position, error=error, limit=limit)
