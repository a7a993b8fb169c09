"""Finds the first site at which the tapped model goes wrong in a failing scenario."""

from collections.abc import Iterator, Mapping

import numpy as np

from maxparity.candidate.interface import Runner
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.metrics import relative_error
from maxparity.errors import raise_if_out_of_memory
from maxparity.records.evidence.decoding import DecodingFailure, Origin
from maxparity.records.serving import Scenario
from maxparity.records.sites import Point
from maxparity.records.taps import LOGITS
from maxparity.serving.decoding.expected import Expected
from maxparity.serving.decoding.scenarios import whole_prefill
from maxparity.serving.decoding.scheduler import LogitRow, play_tapped
from maxparity.store.dumps.tensors import Array


class Locator:
    def __init__(
        self, runner: Runner, ids: Mapping[str, list[int]], sides: Sides, expected: Expected
    ) -> None:
        self._runner, self._ids, self._sides = runner, ids, sides
        self._reference = expected
        self._own: dict[str, Mapping[str, Array]] = {}

    def __call__(self, failure: DecodingFailure) -> dict[str, object]:
        """Return what the taps add to a failure."""
        if failure.shortest_miss.raised or failure.miss.raised:
            return {}
        try:
            origin = self._origin(failure.shortest) or self._origin(failure.scenario)
        except Exception:  # echo changes the pipeline; the failure stands without a site
            raise_if_out_of_memory()
            return {}
        return {
            "origin": origin,
            "sites": [origin.site] if origin else [],
            "cause": failure.topic if origin else failure.cause,
            "tapped_agrees": origin is not None if failure.repeats else None,
        }

    def _origin(self, scenario: Scenario) -> Origin | None:
        self._own = {}
        is_stepped = scenario.condition != "teacher_forced"
        for request in sorted(scenario.requests, key=lambda r: r.prompt + r.steps):
            if is_stepped and request.probe not in self._reference.whole:
                for _, taps in self._passes(whole_prefill(request)):
                    self._own[request.probe] = taps
        for rows, taps in self._passes(scenario):
            if origin := self._other_ids(rows, taps) or self._first_bad(rows, taps):
                return origin
        return None

    def _passes(self, scenario: Scenario) -> Iterator[tuple[list[LogitRow], Mapping[str, Array]]]:
        for rows, taps in play_tapped(self._runner, scenario, self._ids):
            yield rows, {**taps, LOGITS: np.stack([row.logits for row in rows])}

    def _other_ids(self, rows: list[LogitRow], taps: Mapping[str, Array]) -> Origin | None:
        point = self._sides.alignment.token_ids
        places = [(row, position) for row in rows for position in row.span]
        if point is None or point.source not in taps or taps[point.source].size != len(places):
            return None
        for (row, position), token in zip(places, taps[point.source].flat, strict=True):
            if token != self._ids[row.probe][position]:
                return Origin(site=point.site, error=None)
        return None

    def _first_bad(self, rows: list[LogitRow], taps: Mapping[str, Array]) -> Origin | None:
        every = [(row, position) for row in rows for position in row.span]
        last = [(row, row.position) for row in rows]
        alignment = self._sides.alignment
        # The sampler's logits may come by another path than the echo's, so they are judged too.
        final = [p.model_copy(update={"source": LOGITS}) for p in alignment.points[-1:]]
        for point in alignment.points + (final if alignment.has_logits else []):
            actual = taps.get(point.source)
            if actual is None or len(actual) not in (len(every), len(last)):
                continue
            places = every if len(actual) == len(every) else last
            for (row, position), values in zip(places, actual, strict=True):
                expected = self._expected(point, row.probe, position)
                if expected is None:
                    continue
                error = relative_error(np.resize(values, point.width)[None], expected[None])[0]
                if error > self._reference.widest_limit(row.probe, point.tap):
                    return Origin(site=point.site, error=error)
        return None

    def _expected(self, point: Point, probe: str, position: int) -> Array | None:
        if (stored := self._reference.tap(probe, point.tap, position)) is not None:
            return stored
        rows = self._own.get(probe, {}).get(point.source)
        whole = rows is not None and position < len(rows) and len(rows) > 1
        return rows[position, : point.width] if rows is not None and whole else None
