"""The check's two halves, one for each side, and what counts where no position can be skipped."""

import logging

from maxparity.errors import raise_if_out_of_memory
from maxparity.records.evidence.decoding import LongContext
from maxparity.records.evidence.serving import ServingResult
from maxparity.records.long_context import FarPlay
from maxparity.records.plan import DEFAULT_MAX_LENGTH, Plan
from maxparity.records.remarks import Remark
from maxparity.serving.budgets import LONGEST_FULL, LONGEST_OF_A_PART
from maxparity.serving.inputs import ServingInputs
from maxparity.serving.long_context.play import CannotJudge, play_torch, play_traced

_log = logging.getLogger(__name__)


def play_far_positions(inputs: ServingInputs, stepped: ServingResult) -> FarPlay | ServingResult:
    """Return what the reference is to replay or, with nothing to replay, the check's result."""
    plan, length = inputs.plan, _length(inputs.plan)
    if "long_context" in plan.waived or stepped.faults:
        return ServingResult()
    if length and length <= min(plan.candidate.max_length, DEFAULT_MAX_LENGTH):
        return _without_skips(inputs, stepped, LongContext.NO_WHOLE_PROMPT.of())
    if inputs.runner == "compiled":
        if plan.traces:
            return ServingResult()
        return _without_skips(inputs, stepped, LongContext.NOT_TRACED_TO_SKIP.of())
    try:
        if inputs.runner == "traced":
            return play_traced(inputs, length)
        return play_torch(inputs, length or plan.candidate.max_length)
    except Exception as error:  # such as a port that does not build, or takes no such request
        raise_if_out_of_memory()
        _log.exception("The candidate could not be run at far positions")
        why = error.why if isinstance(error, CannotJudge) else str(error)
        return _without_skips(inputs, stepped, LongContext.FAILS_AT_LENGTH.of(why=why))


def replay_far_positions(
    inputs: ServingInputs, stepped: ServingResult, played: FarPlay
) -> ServingResult:
    from maxparity.serving.long_context.judge import first_far_fault

    try:
        if fault := first_far_fault(inputs, played):
            return ServingResult.failed(fault)
    except CannotJudge as error:
        return _without_skips(inputs, stepped, error.why)
    plan, length = inputs.plan, played.length
    is_compiled_shorter = plan.can_compile and plan.candidate.max_length < length
    remark = LongContext.FAR_POSITIONS_AGREE.of(
        named=[f"{n.key} ({n.tokens})" for n in inputs.health.lengths if n.tokens < length - 1],
        length=length,
        is_set="max_length" in plan.candidate.max_args,
        compiled=plan.candidate.max_length if is_compiled_shorter else 0,
    )
    return ServingResult.of("long_context", "passed", remark)


def _length(plan: Plan) -> int | None:
    """Return the length to reach, as far as it is known before the model is built."""
    candidate = plan.candidate
    if "max_length" in candidate.max_args:
        return candidate.max_length
    if own := candidate.model.max_positions:
        return min(own, LONGEST_OF_A_PART) if candidate.model.part else own
    return candidate.max_length if candidate.backend == "torch" else None


def _without_skips(inputs: ServingInputs, stepped: ServingResult, why: Remark) -> ServingResult:
    """A prompt that fills max_length may have reached the end, or a compiled model's still may."""
    plan, length = inputs.plan, _length(inputs.plan)
    if length and length <= plan.candidate.max_length <= LONGEST_FULL:
        if stepped.passed("teacher_forced"):
            is_set = "max_length" in plan.candidate.max_args
            remark = LongContext.WHOLE_PROMPT_AGREES.of(length=length, is_set=is_set)
            return ServingResult.of("long_context", "passed", remark)
        if inputs.runner == "traced" and plan.can_compile:
            return ServingResult()
    remark = LongContext.FAR_UNREACHED.of(why=why, longest=LONGEST_FULL)
    return ServingResult.of("long_context", "unreached", remark)
