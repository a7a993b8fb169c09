"""Drives the untapped model through every condition."""

import logging
from collections.abc import Collection
from typing import Literal

import numpy as np

from maxparity.compare.figures import Figures
from maxparity.diagnose.serving.expected import Expected
from maxparity.diagnose.serving.judge import Judge, Played
from maxparity.diagnose.serving.scenarios import FULL, RESTS_ON, TITLES, scenarios, token_ids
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

# The long probe from its first token, the long decode, both or neither. A traced graph may be too
# slow for the second. A compiled model that follows it has that, which spares both the first.
Decodes = Literal["short", "long", "both", "neither"]
FIRST_STEPS = 8  # of the long probe from its first token, where the rest is spared

_log = logging.getLogger(__name__)


class Stepper:
    def __init__(
        self, runner: Runner, probes: list[Probe], expected: Expected, decodes: Decodes = "both"
    ) -> None:
        self._decodes = "short" if expected.depends_on_path else decodes
        self._probes, self._runtime, self._expected = probes, runner.runtime, expected
        self._judge = Judge(runner, token_ids(probes, runner.runtime.max_length), expected)
        self._passed: set[Condition] = set()
        self._failures: list[Failure] = []
        self._cold: tuple[Scenario, Played] | None = None  # the first requests, if they failed
        self.figures = Figures()

    def run(self, only: Collection[Condition] = TITLES) -> Stepping:
        """The conditions that are left out are taken to hold."""
        self._passed.update(TITLES.keys() - set(only))
        subchecks = {condition: self._check(condition) for condition in only}
        if self._cold and not self._failures:  # no later condition accounts for that
            scenario, played = self._cold
            subchecks[scenario.condition] = self._fail(scenario, played, played.misses[0])
        return Stepping(
            runtime=self._runtime, subchecks=list(subchecks.values()), failures=self._failures
        )

    def _check(self, condition: Condition) -> Subcheck:
        name, planned = TITLES[condition], self._plan(condition)
        if isinstance(planned, str):
            return Subcheck(name=name, state="not run", detail=planned)
        _log.info("Checking %s", name)
        errors: list[float] = []
        for scenario in planned:
            played = self._judge(scenario)
            if miss := _telling_miss(scenario, played):
                return self._fail(scenario, played, miss)
            if played.misses:
                self._cold = scenario, played
            if scenario.prefix_cache and not any(r.span.start for r in played.rows if not r.step):
                return Subcheck(name=name, state="not run", detail="No request hit the cache.")
            errors += played.errors
        self._passed.add(condition)
        if self._cold and condition == "previous_request":
            detail = "A request already fails on a fresh model."
            return Subcheck(name=name, state="not run", detail=detail)
        if not errors or np.median(errors) > self._expected.ceiling:
            detail = f"Under {name}, the reference is too noisy, or unknown, to judge the logits."
            return Subcheck(name=name, state="undecided", detail=detail)
        detail = f"The logits of {len(errors)} passes are within noise; the worst differ by "
        return Subcheck(name=name, state="passed", detail=f"{detail}{max(errors):.1e}.")

    def _plan(self, condition: Condition) -> list[Scenario] | str:
        if not self._passed.issuperset(RESTS_ON[condition]):
            return "A check that it rests on failed."
        if condition == "long_decode" and (self._failures or self._expected.depends_on_path):
            return "It needs the other checks to pass, and a reference that decodes as it prefills."
        if condition == "long_decode" and self._decodes in ("short", "neither"):
            return "Tracing it would take long at this size, so it is left to the compiled model."
        can_decode = "incremental_decode" in self._passed
        planned = scenarios(condition, self._probes, self._runtime, can_decode)
        if isinstance(planned, str):
            return planned
        if condition == "teacher_forced" and self._decodes == "neither":
            return planned[:1] + planned[len(self._probes) :]  # the compiled model takes the rest
        if condition == "incremental_decode" and self._decodes in ("long", "neither"):
            (request,) = planned[-1].requests
            first = request.model_copy(update={"steps": min(request.steps, FIRST_STEPS)})
            return [*planned[:-1], planned[-1].model_copy(update={"requests": [first]})]
        if condition == "prefix_cache" and self._expected.depends_on_path:
            return (
                "The reference keeps no prefix cache, and its logits depend on how it is stepped."
            )
        return planned

    def _fail(self, scenario: Scenario, played: Played, miss: Miss) -> Subcheck:
        self._failures.append(self._investigate(scenario, played, miss))
        name = TITLES[scenario.condition]
        return Subcheck(name=name, state="failed", detail=describe_miss(scenario, miss))

    def _investigate(self, scenario: Scenario, played: Played, miss: Miss) -> Failure:
        def fails(tried: Scenario) -> Miss | None:
            return first_miss(tried, self._judge(tried))

        _log.info("Shrinking the failure")
        repeats = fails(scenario) is not None
        # The reference has no whole logits for a shorter part of the probe that fills max_length.
        is_fixed = (scenario.condition, scenario.requests[0].probe) == ("teacher_forced", FULL)
        if scenario.condition == "long_decode":  # each trial would take as long again
            request = scenario.requests[0].model_copy(
                update={"steps": miss.step + bool(miss.raised)}
            )
            scenario, is_fixed = scenario.model_copy(update={"requests": [request]}), True
        shortest, shortest_miss = (
            Shrinker(fails, scenario, miss).run() if repeats and not is_fixed else (scenario, miss)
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
