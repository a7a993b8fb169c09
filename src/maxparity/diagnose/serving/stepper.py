"""Drives the untapped model through every condition."""

import logging
from collections.abc import Collection

import numpy as np

from maxparity.compare.figures import Figures
from maxparity.compare.sides import ReferenceDump
from maxparity.diagnose.serving.judge import Judge, Played
from maxparity.diagnose.serving.scenarios import RESTS_ON, TITLES, scenarios, token_ids
from maxparity.diagnose.serving.shrink import Shrinker, under_options
from maxparity.records.probes import Probe
from maxparity.records.serving import (
    Condition,
    Failure,
    Miss,
    OptionTried,
    Scenario,
    Stepping,
    Subcheck,
)
from maxparity.runners.interface import Runner

_log = logging.getLogger(__name__)


class Stepper:
    def __init__(self, runner: Runner, probes: list[Probe], reference: ReferenceDump) -> None:
        self._probes, self._runtime = probes, runner.runtime
        self._judge = Judge(runner, token_ids(probes, runner.runtime.max_length), reference)
        self._flips = reference.flips
        self._passed: set[Condition] = set()
        self._failures: list[Failure] = []
        self._noise: dict[str, list[float]] = {}
        self.figures = Figures()

    def run(self, only: Collection[Condition] = TITLES) -> Stepping:
        """The conditions that are left out are taken to hold."""
        self._passed.update(TITLES.keys() - set(only))
        subchecks = [self._check(condition) for condition in only]
        return Stepping(
            runtime=self._runtime,
            subchecks=subchecks,
            failures=self._failures,
            logit_noise=self._noise,
            flips=self._flips,
        )

    def _check(self, condition: Condition) -> Subcheck:
        name = TITLES[condition]
        if not self._passed.issuperset(RESTS_ON[condition]):
            return Subcheck(name=name, state="not run", detail="A check that it rests on failed.")
        can_decode = "incremental_decode" in self._passed
        planned = scenarios(condition, self._probes, self._runtime, can_decode)
        if isinstance(planned, str):
            return Subcheck(name=name, state="not run", detail=planned)
        _log.info("Checking %s", name)
        errors: list[float] = []
        for scenario in planned:
            played = self._judge(scenario)
            if miss := _telling_miss(scenario, played):
                self._failures.append(self._investigate(scenario, played, miss))
                return Subcheck(name=name, state="failed", detail=describe_miss(scenario, miss))
            if scenario.prefix_cache and not any(r.span.start for r in played.rows if not r.step):
                return Subcheck(name=name, state="not run", detail="No request hit the cache.")
            if condition == "incremental_decode":
                self._note_noise(played)
            # Here the first request and the second only set the scene.
            scene = 2 if condition == "previous_request" else 0
            pairs = zip(played.errors, played.rows, strict=True)
            errors += [error for error, row in pairs if row.request >= scene]
        self._passed.add(condition)
        detail = f"The logits of {len(errors)} passes are within noise; the worst differ by "
        detail += f"{max(errors, default=0):.1e}."
        if condition == "previous_request":
            detail = "A request fares the same after another as on a fresh model."
        return Subcheck(name=name, state="passed", detail=detail)

    def _note_noise(self, played: Played) -> None:
        gaps = (r.logits[: len(e)] - e for r, e in zip(played.rows, played.expected, strict=True))
        noise = [float(np.abs(gap - gap.mean()).max()) for gap in gaps]
        self._noise.setdefault(played.rows[0].probe, noise)

    def _investigate(self, scenario: Scenario, played: Played, miss: Miss) -> Failure:
        def fails(tried: Scenario) -> Miss | None:
            return first_miss(tried, self._judge(tried))

        _log.info("Shrinking the failure")
        repeats = fails(scenario) is not None
        shortest, shortest_miss = (
            Shrinker(fails, scenario, miss).run() if repeats else (scenario, miss)
        )
        options = under_options(shortest) if repeats else {}
        return Failure(
            scenario=scenario,
            miss=miss,
            shortest=shortest,
            shortest_miss=shortest_miss,
            repeats=repeats,
            options=[OptionTried(flag=f, cures=not fails(other)) for f, other in options.items()],
            figures=[] if miss.raised else [self.figures.add("logits", *played.rows_of(miss))],
        )


def first_miss(scenario: Scenario, played: Played) -> Miss | None:
    """Of requests in a row, only the last can show what the others left behind."""
    least = len(scenario.requests) - 1 if scenario.condition == "previous_request" else 0
    return next((m for m in played.misses if m.request >= least or m.raised), None)


def _telling_miss(scenario: Scenario, played: Played) -> Miss | None:
    if scenario.condition != "previous_request":
        return first_miss(scenario, played)
    # What is wrong on a fresh model too is left to the later conditions.
    fresh = [miss for miss in played.misses if miss.request == 0]
    wrong_from = min((miss.position for miss in fresh), default=np.inf)
    last = len(scenario.requests) - 1
    return next((m for m in played.misses if m.request == last and m.position < wrong_from), None)


def describe_miss(scenario: Scenario, miss: Miss) -> str:
    if miss.raised:
        return f"The model raised {miss.raised}"
    probe = scenario.requests[miss.request].probe
    return (
        f"At step {miss.step} of probe {probe} (position {miss.position}) the logits are off by "
        f"{miss.error:.2g}; noise allows {miss.limit:.1e}."
    )
