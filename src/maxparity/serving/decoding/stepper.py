"""Drives the untapped model through every condition."""

import logging
import math
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager

import numpy as np

from maxparity.candidate.interface import Runner
from maxparity.compare.measure.figures import Figures
from maxparity.compare.measure.metrics import relative_error
from maxparity.errors import raise_if_out_of_memory
from maxparity.records.coverage import Aspect
from maxparity.records.evidence.coverage import Gap
from maxparity.records.evidence.decoding import Decoding, DecodingFailure, Miss
from maxparity.records.evidence.serving import ASPECT_OF, OptionTried, Serving, ServingResult
from maxparity.records.probes import Probe
from maxparity.records.remarks import Remark
from maxparity.records.serving import Condition, Scenario
from maxparity.records.taps import LOGITS
from maxparity.serving.budgets import EVERYTHING, FIRST_STEPS, Share
from maxparity.serving.decoding.expected import Expected
from maxparity.serving.decoding.judge import Judge, Judgement
from maxparity.serving.decoding.scenarios import (
    FULL,
    RESTS_ON,
    batch_sizes,
    scenarios,
    token_ids,
    whole_prefill,
)
from maxparity.serving.decoding.scheduler import play_tapped
from maxparity.serving.decoding.shrink import Shrinker, under_options

_log = logging.getLogger(__name__)


class Stepper:
    def __init__(
        self,
        runner: Runner,
        probes: list[Probe],
        expected: Expected,
        waived: Collection[Aspect] = (),
        share: Share = EVERYTHING,
        first_blocks: Callable[[], AbstractContextManager[object]] | None = None,
    ) -> None:
        """Within `first_blocks`, the model runs only the first block of each kind."""
        self._runner, self._probes, self._expected = runner, probes, expected
        self._share = EVERYTHING if expected.depends_on_path else share
        self._first_blocks = first_blocks
        # Whole prompts show the graph, which cannot be waived.
        self._waived = {c for c in RESTS_ON if ASPECT_OF[c] in waived} - {"teacher_forced"}
        if "decoding" in waived:
            self._waived |= {"context_limit", "ragged_decode"}
        self._ids = token_ids(probes, runner.runtime.max_length)
        self._judge = Judge(runner, self._ids, expected)
        self._judge_by_itself = Judge(runner, self._ids, expected, against_itself=True)
        self._passed: set[Condition] = set()
        self._has_failed = False
        self._cold: tuple[Scenario, Judgement] | None = None  # the first requests, if they failed
        self.figures = Figures()

    def run(self, only: Collection[Condition] = RESTS_ON) -> ServingResult:
        """The conditions that are left out are taken to hold."""
        only = [condition for condition in only if condition not in self._waived]
        self._passed.update(RESTS_ON.keys() - set(only))
        results = {condition: self._check(condition) for condition in only}
        if self._cold and not self._has_failed:  # no later condition accounts for that
            scenario, judged = self._cold
            results[scenario.condition] = self._fail(scenario, judged, judged.misses[0])
        return sum(results.values(), ServingResult())

    def _check(self, condition: Condition) -> ServingResult:
        can_decode = "incremental_decode" in self._passed - self._waived
        planned = scenarios(condition, self._probes, self._runner.runtime, can_decode)
        if isinstance(planned, Remark):
            return ServingResult.of(condition, "not_applicable", planned)
        is_after_a_failure = condition == "long_decode" and self._has_failed
        if is_after_a_failure or not self._passed.issuperset(RESTS_ON[condition]):
            return ServingResult.of(condition, "unreached", Gap.AFTER_A_FAULT.of())
        _log.info("Checking %s", condition)
        if condition == "long_decode" and self._first_blocks:
            with self._first_blocks():
                step = self._first_divergent_step(planned[0])
            if step is None:
                return ServingResult.of(condition, "passed", Decoding.FIRST_BLOCKS_AGREE.of())
            planned = [_with_steps(planned[0], step + FIRST_STEPS), *planned]
        return self._play(condition, self._own_share(condition, planned))

    def _own_share(self, condition: Condition, planned: list[Scenario]) -> list[Scenario]:
        if condition == "teacher_forced":
            count = len(self._probes)
            return planned[: math.ceil(self._share.prefixes * count)] + planned[count:]
        if condition == "incremental_decode":
            steps = math.ceil(self._share.steps * planned[-1].requests[0].steps)
            return [*planned[:-1], _with_steps(planned[-1], max(steps, FIRST_STEPS))]
        return planned

    def _play(self, condition: Condition, planned: list[Scenario]) -> ServingResult:
        # The reference keeps no prefix cache, so it cannot show how a hit changes its logits.
        is_alone = condition == "prefix_cache" and self._expected.depends_on_path
        errors: list[float] = []
        undecided: list[Remark] = []
        for scenario in planned:
            judged = (self._judge_by_itself if is_alone else self._judge)(scenario)
            if is_alone and judged.misses:
                return ServingResult.of(condition, "undecided", Decoding.CACHE_HIT_UNDECIDED.of())
            if miss := _telling_miss(scenario, judged):
                return self._fail(scenario, judged, miss)
            if judged.misses:
                self._cold = scenario, judged
            if scenario.prefix_cache and not any(r.span.start for r in judged.rows if not r.step):
                return ServingResult.of(condition, "not_applicable", Decoding.NO_CACHE_HIT.of())
            errors += judged.errors
            undecided += [miss.within(scenario) for miss in judged.undecided]
        self._passed.add(condition)
        if self._cold and condition == "previous_request":
            return ServingResult.of(condition, "not_applicable", Decoding.FAILS_WHEN_FRESH.of())
        if undecided:
            remark = Serving.NEAR_TIES_UNDECIDED.of(seen=undecided[0])
            return ServingResult.of(condition, "undecided", remark)
        if not errors or np.median(errors) > self._expected.ceiling:
            remark = Decoding.LOGITS_TOO_NOISY.of(topic=condition)
            return ServingResult.of(condition, "undecided", remark)
        remark = Decoding.LOGITS_AGREE.of(passes=len(errors), error=max(errors))
        if condition == "large_batch":
            largest = self._runner.runtime.max_batch_size
            remark = Decoding.BATCHES_AGREE.of(sizes=batch_sizes(largest), largest=largest)
        return ServingResult.of(condition, "passed", remark)

    def _first_divergent_step(self, scenario: Scenario) -> int | None:
        """Hold each step's last tap to the model's own whole prefill, which has been judged."""
        (request,) = scenario.requests
        limit, step = self._expected.widest_limit(request.probe, LOGITS), 0
        try:
            *_, (_, whole) = play_tapped(self._runner, whole_prefill(request), self._ids)
            tap, right = whole.popitem()
            for (row,), taps in play_tapped(self._runner, scenario, self._ids):
                step = row.step
                (error,) = relative_error(taps[tap][-1:], right[row.position][None])
                if error > limit:
                    _log.info("At step %d, %s is off by %.2g", step, tap, error)
                    return step
        except Exception:  # the whole model will show whether that is the port's failure
            raise_if_out_of_memory()
            _log.exception("The first blocks could not take the long decode")
            return step
        return None

    def _fail(self, scenario: Scenario, judged: Judgement, miss: Miss) -> ServingResult:
        _log.info("Shrinking the failure")
        self._has_failed, fails, condition = True, self._judge.first_miss, scenario.condition
        repeats = fails(scenario) is not None
        # The reference has no whole logits for a shorter part of the probe that fills max_length.
        is_fixed = (condition, scenario.requests[0].probe) == ("teacher_forced", FULL)
        if condition == "long_decode":  # each trial would take as long again
            scenario, is_fixed = _with_steps(scenario, miss.step + bool(miss.raised)), True
        shortest, shortest_miss = (
            Shrinker(fails, scenario, miss).run() if repeats and not is_fixed else (scenario, miss)
        )
        options = under_options(shortest) if repeats else {}
        failure = DecodingFailure(
            cause="untapped_graph" if condition == "teacher_forced" else condition,
            topic=condition,
            seen=miss.within(scenario),
            scenario=scenario,
            miss=miss,
            shortest=shortest,
            shortest_miss=shortest_miss,
            repeats=repeats,
            options=[OptionTried(flag=f, cures=not fails(other)) for f, other in options.items()],
        )
        figures = [] if miss.raised else [self.figures.add("logits", *judged.rows_of(miss))]
        return ServingResult.failed(failure, figures=figures)


def _with_steps(scenario: Scenario, most: int) -> Scenario:
    requests = [r.model_copy(update={"steps": min(r.steps, most)}) for r in scenario.requests]
    return scenario.model_copy(update={"requests": requests})


def _telling_miss(scenario: Scenario, judged: Judgement) -> Miss | None:
    if scenario.condition != "previous_request":
        return judged.first_miss(scenario)
    # What is wrong on a fresh model too is left to the later conditions.
    fresh = [miss for miss in judged.misses if miss.request == 0]
    wrong_from = min((miss.position for miss in fresh), default=np.inf)
    last = len(scenario.requests) - 1
    return next((m for m in judged.misses if m.request == last and m.position < wrong_from), None)
