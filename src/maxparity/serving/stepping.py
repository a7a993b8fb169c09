"""Loads a decoder and steps it, traced or running, and then follows its failures up.

Each public function loads one model, and needs a process of its own: importing a port changes MAX's
registry, and a compiled model keeps its devices' memory.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from maxparity.candidate.interface import Runner
from maxparity.candidate.opening import open_runner
from maxparity.candidate.options import batched, one_device
from maxparity.errors import InputError, raise_if_out_of_memory
from maxparity.records.base import Arithmetic
from maxparity.records.evidence.decoding import Decoding, DecodingFailure
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.evidence.serving import (
    Control,
    OptionTried,
    Serving,
    ServingResult,
    SubcheckState,
)
from maxparity.records.long_context import FarPlay
from maxparity.records.plan import Candidate
from maxparity.records.serving import Condition, Runtime
from maxparity.serving.budgets import RAGGED_SIZE, Share, traced_share
from maxparity.serving.decoding.judge import Judge
from maxparity.serving.decoding.locate import Locator
from maxparity.serving.decoding.scenarios import RESTS_ON, token_ids
from maxparity.serving.decoding.stepper import Stepper
from maxparity.serving.inputs import ServingInputs
from maxparity.serving.long_context.check import play_far_positions
from maxparity.store.dumps.slices import write_slices

if TYPE_CHECKING:
    from maxparity.candidate.traced.runner import TracedModel

_DOES_NOT_LOAD = (InputError, ValueError, RuntimeError)


@dataclass(frozen=True)
class Stepping:
    """A result, and how the model was last stepped, so that any other is stepped in that way."""

    result: ServingResult
    runtime: Runtime
    limits: Arithmetic
    is_exact: bool = True  # of a traced graph's evaluation
    far: FarPlay | None = None  # that is left for the reference to replay

    @property
    def failures(self) -> list[DecodingFailure]:
        return self.result.faults_of(DecodingFailure)

    def with_hypotheses(self, hypotheses: list[Hypothesis]) -> "Stepping":
        return replace(self, result=self.result.model_copy(update={"hypotheses": hypotheses}))

    def __add__(self, more: ServingResult) -> "Stepping":
        return replace(self, result=self.result + more)


def step(inputs: ServingInputs) -> Stepping:
    """Play every condition, and then the far positions."""
    stepped = _step_traced(inputs) if inputs.runner == "traced" else _step_running(inputs)
    far = play_far_positions(inputs, stepped.result)
    return replace(stepped, far=far) if isinstance(far, FarPlay) else stepped + far


def locate(inputs: ServingInputs, stepped: Stepping) -> Stepping:
    """Find each failure's site in a model that runs with taps."""
    with _opened(inputs, is_tapped=True) as model:
        return _each_fault_once(_located(inputs, model, stepped))


def explained(inputs: ServingInputs, model: "TracedModel", stepped: Stepping) -> Stepping:
    """Find each failure's site in a traced graph, and the input that it comes from."""
    from maxparity.serving.wrong_inputs import InputSearch

    stepped = _located(inputs, model, stepped)
    search = InputSearch(model, inputs.probes, inputs.expected(stepped.limits))
    return _each_fault_once(stepped.with_hypotheses(list(map(search, stepped.result.hypotheses))))


def on_one_device(inputs: ServingInputs, stepped: Stepping) -> Stepping:
    """MAX refuses a model that one device cannot hold, which says nothing about the failure."""
    options = one_device(inputs.plan.candidate)
    flag = f"--devices={options['devices']}"
    with suppress(*_DOES_NOT_LOAD), _opened(inputs, options, is_exact=stepped.is_exact) as model:
        ids = token_ids(inputs.probes, model.runtime.max_length)
        judge = Judge(model, ids, inputs.expected(stepped.limits))

        def tried(failure: DecodingFailure) -> dict[str, object]:
            if not failure.repeats:  # it would seem cured by any flag
                return {}
            cures = not judge.first_miss(failure.scenario)
            return {"options": [*failure.options, OptionTried(flag=flag, cures=cures)]}

        stepped = replace(stepped, result=stepped.result.amended(DecodingFailure, tried))
    return stepped


def on_control(inputs: ServingInputs, stepped: Stepping, control: Candidate) -> Stepping:
    try:
        with _opened(inputs, control=control, is_exact=stepped.is_exact) as model:
            result = _played_on_control(inputs, stepped, model, inputs.has_other_weights(control))
    except _DOES_NOT_LOAD as error:
        raise_if_out_of_memory()
        remark = Control.CONTROL_NOT_TRIED.of(error=str(error)[:200])
        result = stepped.result.amended(DecodingFailure, lambda _: {"control": remark})
    return replace(stepped, result=result)


@contextmanager
def open_traced(
    inputs: ServingInputs,
    is_exact: bool = True,
    more: Mapping[str, Any] | None = None,
    control: Candidate | None = None,
) -> Iterator["TracedModel"]:
    from maxparity.candidate.traced.allocation import room_for
    from maxparity.candidate.traced.runner import load_traced

    # Preflight has verified the ops, unless other options may bring others.
    with room_for(RAGGED_SIZE), load_traced(*_to_load(inputs, more, control), not more) as model:
        model.state.exact = is_exact
        with model.retrying():
            yield model


def play_traced(
    inputs: ServingInputs,
    model: "TracedModel",
    limits: Arithmetic,
    conditions: Collection[Condition] = RESTS_ON,
) -> tuple[Stepper, ServingResult, Arithmetic]:
    """A state that is rounded between passes is held to the declared noise. Return the limits."""
    from maxparity.candidate.traced.first_blocks import first_blocks

    plan, expected, blocks = inputs.plan, inputs.expected(limits), partial(first_blocks, model)
    stepper = Stepper(model, inputs.probes, expected, plan.waived, traced_share(plan), blocks)
    result, declared = stepper.run(conditions), plan.candidate.arithmetic
    if result.faults and model.state.losses.seen and limits != declared:
        stepper, result, limits = play_traced(inputs, model, declared, conditions)
        if not result.faults:
            result += ServingResult.of("decoding", "passed", Decoding.STATE_IS_ROUNDED.of())
    return stepper, result, limits


def _opened(
    inputs: ServingInputs,
    more: Mapping[str, Any] | None = None,
    control: Candidate | None = None,
    is_tapped: bool = False,
    is_exact: bool = True,
) -> AbstractContextManager[Runner]:
    if inputs.runner == "traced":
        return open_traced(inputs, is_exact, more, control)
    return open_runner(inputs.runner, *_to_load(inputs, more, control), is_tapped)


def _to_load(
    inputs: ServingInputs, more: Mapping[str, Any] | None, control: Candidate | None
) -> tuple[Candidate, dict[str, Any], Path]:
    candidate = control or inputs.plan.candidate
    widened = inputs.widened_control if control else inputs.widened
    return candidate, {**batched(candidate), **(more or {})}, widened


def _step_running(inputs: ServingInputs) -> Stepping:
    limits, share = inputs.sharpest, Share(steps=0 if inputs.follows_traced_decoding else 1)
    with _opened(inputs) as model:
        stepper = Stepper(model, inputs.probes, inputs.expected(limits), inputs.plan.waived, share)
        result = stepper.run()
    write_slices(inputs.folder, stepper.figures.slices)
    return Stepping(result, model.runtime, limits)


def _step_traced(inputs: ServingInputs) -> Stepping:
    """A traced graph has its taps anyway, so its failures are located at once."""
    plan, unknown = inputs.plan, [concern.what for concern in inputs.comparison.unknown_ops]
    if not unknown:
        with open_traced(inputs) as model:
            stepped = _exactly_and_as_declared(inputs, model)
            if not (unknown := model.unknown_kinds):  # as in a graph that only decoding runs
                unknown, stepped = sorted(model.failed_kinds), explained(inputs, model, stepped)
                # An op that fails may be the evaluator's fault, unless a wrong input explains it.
                explanations = [failure.wrong_inputs for failure in stepped.failures]
                if not unknown or (explanations and all(explanations)):
                    return stepped
    # A compiled model that follows is stepped in the graph's place.
    state: SubcheckState = "not_applicable" if plan.can_compile else "unreached"
    result = ServingResult.of("decoding", state, Serving.UNKNOWN_OPS.of(ops=unknown))
    return Stepping(result, Runtime(max_length=plan.candidate.max_length), inputs.sharpest)


def _exactly_and_as_declared(inputs: ServingInputs, model: "TracedModel") -> Stepping:
    plan, declared = inputs.plan, inputs.plan.candidate.arithmetic
    stepper, result, limits = play_traced(inputs, model, inputs.sharpest)
    if not result.faults and model.tracer.has_narrow_values and "decoding" not in plan.waived:
        expected = inputs.expected(declared)
        if limits == "float32":  # the exact run has decided, so noise leaves nothing open
            expected.ceiling = math.inf
        model.state.exact, limits = False, declared
        stepper = Stepper(model, inputs.probes, expected)
        result += stepper.run(only=["incremental_decode"]).under("declared_decode")
    write_slices(inputs.folder, stepper.figures.slices)
    return Stepping(result, model.runtime, limits, model.state.exact)


def _located(inputs: ServingInputs, model: Runner, stepped: Stepping) -> Stepping:
    expected = inputs.expected(stepped.limits)
    # A dump of a reference that differs from itself would blame the site at which it does.
    if not stepped.failures or expected.depends_on_path:
        return stepped
    ids = token_ids(inputs.probes, model.runtime.max_length)
    locator = Locator(model, ids, inputs.sides(stepped.limits), expected)
    return replace(stepped, result=stepped.result.amended(DecodingFailure, locator))


def _each_fault_once(stepped: Stepping) -> Stepping:
    """The first condition that shows a fault tells it, and names the others."""
    told: list[tuple[Hypothesis, DecodingFailure]] = []
    for hypothesis, own in zip(stepped.result.hypotheses, stepped.failures, strict=True):
        for at, (earlier, first) in enumerate(told):
            if first.is_one_fault_with(own):
                told[at] = earlier, first.model_copy(update={"also": first.also + own.conditions})
                break
        else:
            told.append((hypothesis, own))
    merged = [hypothesis.model_copy(update={"claim": own}) for hypothesis, own in told]
    return stepped.with_hypotheses(merged)


def _played_on_control(
    inputs: ServingInputs, stepped: Stepping, model: Runner, has_other_weights: bool
) -> ServingResult:
    """With other weights, the control is held to its own whole prefill."""
    own_length, length = inputs.plan.candidate.max_length, model.runtime.max_length
    vocabulary, ids = model.prefill([1]).shape[1], token_ids(inputs.probes, own_length)
    folded = {name: [token % vocabulary for token in row] for name, row in ids.items()}
    judge = Judge(model, folded, inputs.expected(stepped.limits), against_itself=has_other_weights)

    def tried(failure: DecodingFailure) -> dict[str, object]:
        scenario = failure.shortest
        is_too_long = any(r.prompt + r.steps >= length for r in scenario.requests)
        ends_elsewhere = scenario.condition == "context_limit" and length != own_length
        is_unknown = scenario.condition == "teacher_forced" and has_other_weights
        if is_too_long or ends_elsewhere or is_unknown or not failure.repeats:
            return {}
        miss = judge.first_miss(scenario)
        if miss and miss.raised and not failure.miss.raised:
            return {"control": Control.CONTROL_NOT_TRIED.of(error=miss.raised)}
        if miss and inputs.runner == "traced":
            return {"control": Control.CONTROL_FAILS_TRACED.of()}
        return {"control": Control.outcome(fails=miss is not None)}

    return stepped.result.amended(DecodingFailure, tried)
