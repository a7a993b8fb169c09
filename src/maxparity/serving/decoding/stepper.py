"""Drives the untapped model through every condition."""

import logging
import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from maxparity.candidate.interface import Runner
from maxparity.compare.measure.figures import Figures
from maxparity.compare.measure.sightings import UNDECIDED
from maxparity.records.coverage import Aspect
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
from maxparity.serving.decoding.expected import Expected
from maxparity.serving.decoding.judge import Judge, Played
from maxparity.serving.decoding.reach import reach_of
from maxparity.serving.decoding.scenarios import (
    CONDITIONS_OF,
    FULL,
    RESTS_ON,
    TITLES,
    scenarios,
    token_ids,
)
from maxparity.serving.decoding.shrink import Shrinker, under_options

# Plays a long decode cheaply. It returns the first step at which that strays, if there is one.
Screen = Callable[[Scenario], int | None]
FIRST_STEPS = 8  # of the long probe from its first token, which are always taken

_HIT_UNDECIDED = (
    "A hit in the prefix cache changes the logits, and the reference's own depend on how it is "
    "stepped, so neither can be called right. Set max_args={enable_prefix_caching: false}."
)
_log = logging.getLogger(__name__)


class Share(NamedTuple):
    """How much a run takes of the work that a traced graph and its compiled model both can do."""

    steps: float = 1  # of the long probe's, from its first token. The long decode takes them too
    prefixes: float = 1  # of the probes, whose every prefix is prefilled


EVERYTHING = Share()


class Stepper:
    def __init__(
        self,
        runner: Runner,
        probes: list[Probe],
        expected: Expected,
        waived: Collection[Aspect] = (),
        share: Share = EVERYTHING,
        screen: Screen | None = None,
    ) -> None:
        self._share = EVERYTHING if expected.depends_on_path else share
        self._waived = {c for aspect in waived for c in CONDITIONS_OF.get(aspect, ())}
        if "decoding" in waived:
            self._waived |= {"context_limit", "ragged_decode"}
        self._screen = screen
        self._probes, self._runtime, self._expected = probes, runner.runtime, expected
        ids = token_ids(probes, runner.runtime.max_length)
        self._judge = Judge(runner, ids, expected)
        self._judge_by_itself = Judge(runner, ids, expected, is_control=True)
        self._blocked: set[Condition] = set()  # by the failure of another
        self._passed: set[Condition] = set()
        self._failures: list[Failure] = []
        self._cold: tuple[Scenario, Played] | None = None  # the first requests, if they failed
        self.figures = Figures()

    def run(self, only: Collection[Condition] = TITLES) -> Stepping:
        """The conditions that are left out are taken to hold."""
        only = [condition for condition in only if condition not in self._waived]
        self._passed.update(TITLES.keys() - set(only))
        subchecks = {condition: self._check(condition) for condition in only}
        if self._cold and not self._failures:  # no later condition accounts for that
            scenario, played = self._cold
            subchecks[scenario.condition] = self._fail(scenario, played, played.misses[0])
        return Stepping(
            runtime=self._runtime,
            subchecks=list(subchecks.values()),
            failures=self._failures,
            reached=reach_of(subchecks, self._blocked, self._runtime),
        )

    def _check(self, condition: Condition) -> Subcheck:
        name, planned = TITLES[condition], self._plan(condition)
        if isinstance(planned, str):
            return Subcheck(name=name, state="not run", detail=planned)
        _log.info("Checking %s", name)
        if condition == "long_decode" and self._screen:
            if (step := self._screen(planned[0])) is None:
                detail = "In the first block of each kind, every step agrees with a whole prefill."
                return Subcheck(name=name, state="passed", detail=detail)
            planned = [_with_steps(planned[0], step + FIRST_STEPS), *planned]
        # The reference keeps no prefix cache, so it cannot show how a hit changes its logits.
        is_alone = condition == "prefix_cache" and self._expected.depends_on_path
        errors: list[float] = []
        undecided: list[str] = []
        for scenario in planned:
            played = (self._judge_by_itself if is_alone else self._judge)(scenario)
            if is_alone and played.misses:
                return Subcheck(name=name, state="undecided", detail=_HIT_UNDECIDED)
            if miss := _telling_miss(scenario, played):
                return self._fail(scenario, played, miss)
            if played.misses:
                self._cold = scenario, played
            if scenario.prefix_cache and not any(r.span.start for r in played.rows if not r.step):
                return Subcheck(name=name, state="not run", detail="No request hit the cache.")
            errors += played.errors
            undecided += [describe_miss(scenario, miss) for miss in played.undecided]
        self._passed.add(condition)
        if self._cold and condition == "previous_request":
            detail = "A request already fails on a fresh model."
            return Subcheck(name=name, state="not run", detail=detail)
        if undecided:
            return Subcheck(name=name, state="undecided", detail=f"{undecided[0]} {UNDECIDED}")
        if not errors or np.median(errors) > self._expected.ceiling:
            detail = f"Under {name}, the reference is too noisy, or unknown, to judge the logits."
            return Subcheck(name=name, state="undecided", detail=detail)
        detail = f"The logits of {len(errors)} passes are within noise; the worst differ by "
        return Subcheck(name=name, state="passed", detail=f"{detail}{max(errors):.1e}.")

    def _plan(self, condition: Condition) -> list[Scenario] | str:
        can_decode = "incremental_decode" in self._passed - self._waived
        planned = scenarios(condition, self._probes, self._runtime, can_decode)
        if isinstance(planned, str):
            return planned
        is_after_a_failure = condition == "long_decode" and bool(self._failures)
        if is_after_a_failure or not self._passed.issuperset(RESTS_ON[condition]):
            self._blocked.add(condition)
            return "A check that it rests on failed."
        if condition == "teacher_forced":
            count = len(self._probes)
            return planned[: math.ceil(self._share.prefixes * count)] + planned[count:]
        if condition == "incremental_decode":
            steps = math.ceil(self._share.steps * planned[-1].requests[0].steps)
            return [*planned[:-1], _with_steps(planned[-1], max(steps, FIRST_STEPS))]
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
            scenario, is_fixed = _with_steps(scenario, miss.step + bool(miss.raised)), True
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


def _with_steps(scenario: Scenario, most: int) -> Scenario:
    requests = [r.model_copy(update={"steps": min(r.steps, most)}) for r in scenario.requests]
    return scenario.model_copy(update={"requests": requests})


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
