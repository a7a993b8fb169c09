"""The tests of an edit for a failure of decoding. Each takes a model that was built with it."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from maxparity.candidate.traced.runner import TracedModel
from maxparity.records.evidence.decoding import DecodingFailure
from maxparity.records.evidence.serving import ServingResult
from maxparity.records.serving import Condition
from maxparity.serving.decoding.judge import Judge
from maxparity.serving.decoding.scenarios import RESTS_ON, token_ids
from maxparity.serving.inputs import ServingInputs
from maxparity.serving.stepping import Stepping, play_traced


@dataclass(frozen=True)
class Replays:
    inputs: ServingInputs
    stepped: Stepping  # of the port as it is
    failure: DecodingFailure

    def shortest(self, model: TracedModel) -> float:
        """Give the error of the shrunk scenario, in limits."""
        ids = token_ids(self.inputs.probes, model.runtime.max_length)
        judge = Judge(model, ids, self.inputs.expected(self.stepped.limits))
        return judge(self.failure.shortest).excess

    def failed_conditions(self, model: TracedModel) -> float:
        """Their scenarios begin with whole prompts, so an edit that spoils those fails too."""
        own = self.failure.conditions
        return 0 if all(map(self._play(model, own).passed, own)) else math.inf

    def failures_left(self, model: TracedModel) -> float:
        """Play every condition but those of other faults, and count those that fail.

        Only one that the fault kept from running may fail, as it can have a fault of its own.
        """
        own, before = self.failure.conditions, self.stepped.result
        failed = {condition for each in self.stepped.failures for condition in each.conditions}
        result = self._play(model, [c for c in RESTS_ON if c in own or c not in failed])
        is_mended = all(result.passed(c) for c in RESTS_ON if c in own or before.passed(c))
        return len(result.faults) if is_mended else math.inf

    def _play(self, model: TracedModel, conditions: Collection[Condition]) -> ServingResult:
        _, result, _ = play_traced(self.inputs, model, self.stepped.limits, conditions)
        return ServingResult() if model.unknown_kinds else result
