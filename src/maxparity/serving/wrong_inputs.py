"""Finds the input of a traced graph that a failure of decoding comes from, and proves it.

The shrunk scenario is played with each input that differs put right, and then with several. The
proof is the whole scenario, played with the first choice that mends.
"""

import logging
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from itertools import chain, combinations, islice

import numpy as np

from maxparity.candidate.traced.graph_inputs import GraphInputs
from maxparity.candidate.traced.input_rules import Rule, rules_of
from maxparity.candidate.traced.runner import TracedModel
from maxparity.errors import raise_if_out_of_memory
from maxparity.records.evidence.decoding import DecodingFailure, Miss
from maxparity.records.evidence.hypothesis import Basis, Hypothesis, Line, Proof
from maxparity.records.probes import Probe
from maxparity.serving.budgets import INPUT_TRIALS
from maxparity.serving.decoding.expected import Expected
from maxparity.serving.decoding.judge import Judge, Judgement
from maxparity.serving.decoding.scenarios import token_ids

_log = logging.getLogger(__name__)


class InputSearch:
    def __init__(self, model: TracedModel, probes: list[Probe], expected: Expected) -> None:
        self._model, self._inputs, self._first = model, GraphInputs(model), probes[0]
        self._ids: Mapping[str, list[int]] = token_ids(probes, model.runtime.max_length)
        self._judge = Judge(model, self._ids, expected)

    def __call__(self, hypothesis: Hypothesis) -> Hypothesis:
        failure = hypothesis.claim
        if not (isinstance(failure, DecodingFailure) and failure.repeats):
            return hypothesis
        _log.info("Checking the graph's inputs under %s", failure.topic)
        try:
            broken = self._broken_rules(failure)
        except Exception:  # such as a prefill that the port cannot run. The failure stands
            raise_if_out_of_memory()
            _log.exception("The graph's inputs could not be checked")
            return hypothesis
        for rules in islice(_choices(broken), INPUT_TRIALS):
            with self._inputs.checking(rules, corrects=True):
                judged = self._judge(failure.shortest)
            if not judged.misses:
                return self._proved(hypothesis, failure, rules)
        used_at = self._inputs.first_use_of_state(failure.sites[0]) if failure.sites else None
        return _with(hypothesis, failure, wrong_inputs=[], used_at=used_at)

    def _broken_rules(self, failure: DecodingFailure) -> list[Rule]:
        lengths: dict[str, int] = defaultdict(int)
        for request in (*failure.scenario.requests, *failure.shortest.requests):
            lengths[request.probe] = max(lengths[request.probe], request.prompt + request.steps)
        with self._inputs.recording() as prefills:
            self._model.prefill(self._first.ids, last=1)
            for probe, length in lengths.items():
                self._model.prefill(self._ids[probe][:length], last=1)
        if failure.scenario.prefix_cache:
            self._prefill_what_was_cached(failure)
        with self._inputs.recording() as passes:
            self._judge(failure.shortest)
        rules = rules_of(prefills, passes)
        return [rule for rule in rules if any(rule.share(batch) < 1 for batch in passes)]

    def _prefill_what_was_cached(self, failure: DecodingFailure) -> None:
        """That shows the recurrent state from which a request should go on after a hit."""
        with self._inputs.recording() as passes:
            self._judge(failure.shortest)
            self._judge(failure.scenario)
        parts = (part for batch in passes for part in batch.parts if part.state is None)
        with self._inputs.recording():
            for ids in {tuple(part.ids[: part.start]) for part in parts if part.start}:
                self._model.prefill(ids, last=1)

    def _proved(
        self, hypothesis: Hypothesis, failure: DecodingFailure, rules: list[Rule]
    ) -> Hypothesis:
        with self._inputs.checking(rules, corrects=True) as broken:
            judged = self._judge(failure.scenario)
        # Of an input's copies on several devices, one speaks for all.
        wrong = list({rule.role: broken[rule] for rule in rules if rule in broken}.values())
        if not wrong:  # the shrunk scenario has shown another fault than the whole
            return _with(hypothesis, failure, wrong_inputs=[])
        used_at = self._inputs.first_use(next(r.argument for r in rules if r in broken))
        lines = [Line(source=own.lines[0], basis=Basis.DECIDES) for own in wrong if own.lines][:1]
        lines += [Line(source=used_at, basis=Basis.DIVERGES)] if lines and used_at else []
        proof = _proof(failure.miss, judged)
        hypothesis = hypothesis.model_copy(update={"proof": proof, "lines": lines})
        cause = wrong[0].role.value
        return _with(hypothesis, failure, cause=cause, wrong_inputs=wrong, used_at=used_at)


def _with(hypothesis: Hypothesis, failure: DecodingFailure, **changes: object) -> Hypothesis:
    return hypothesis.model_copy(update={"claim": failure.model_copy(update=changes)})


def _choices(broken: list[Rule]) -> Iterator[list[Rule]]:
    """Yield each input by itself, then each pair, and so on."""
    groups: dict[Hashable, list[Rule]] = defaultdict(list)
    for rule in broken:
        groups[rule.group].append(rule)
    for size in range(1, len(groups) + 1):
        for chosen in combinations(groups.values(), size):
            rules = list(chain(*chosen))
            if len({rule.argument for rule in rules}) == len(rules):  # an input has one role
                yield rules


def _proof(miss: Miss, mended: Judgement) -> Proof:
    rows = zip(mended.rows, mended.excesses, strict=True)
    place = miss.request, miss.position
    left_there = next((own for row, own in rows if (row.request, row.position) == place), 0)
    return Proof(
        excess=miss.excess,
        left=mended.excess,
        typical_left=float(np.median(mended.excesses or [np.inf])),
        reduction=miss.excess / left_there if left_there else np.inf,
    )
