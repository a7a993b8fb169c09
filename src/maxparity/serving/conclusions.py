"""Turns the failures of stepping and of the server into findings and a verdict."""

from collections.abc import Sequence

from maxparity.records.coverage import Reach
from maxparity.records.long_context import FarFault
from maxparity.records.serving import (
    Attribution,
    Condition,
    Failure,
    Mismatch,
    Scenario,
    Served,
    ServingResult,
    Subcheck,
)
from maxparity.records.verdict import Finding, VerdictName
from maxparity.serving.decoding.scenarios import TITLES
from maxparity.serving.decoding.stepper import describe_miss

_GRAPH_IS_RIGHT = "Leave the layers alone: they are right on a whole prompt."
_STATE_FIXES: dict[Condition, str] = {
    "previous_request": "Look for state that outlives a request, and clear it on release.",
    "teacher_forced": "Check the inputs that the batch processor prepares for a prompt.",
    "incremental_decode": "Check the cache, the positions and the inputs of a decode step.",
    "context_limit": "Check the tables and the cache's pages near max_length.",
    "long_decode": "Look for a counter, a buffer or a state that only many steps fill.",
    "ragged_prefill": "Check the row offsets, and the order of requests in each input.",
    "ragged_decode": "Check that cache lengths, pages and any other state follow each request.",
    "large_batch": "Look for a buffer, a padding or a branch that depends on the batch's size.",
    "chunked_prefill": "A later chunk must continue from the cache, at its own positions.",
    "prefix_cache": "After a hit, feed only the uncached tokens, at their own positions. State "
    "outside the KV cache cannot come from it: then turn prefix caching off in the architecture.",
}
_HARNESS_FIXES = {
    "request_failed": "Read the server's error, in serve_check's log.",
    "prompt_tokens": "Check the port's tokenizer class, its special tokens and the chat template.",
    "stop_tokens": "Compare the tokenizer's eos_token_ids with those of generation_config.json.",
    "finish_reason": "Check how the request's context decides that it is done.",
    "generated_tokens": "Check the sampler's defaults, and what the tokenizer puts in a context.",
    "text_recovery": "Check the tokenizer's decode method.",
    "logprobs": "Check the model's compute_log_probabilities.",
    "sampling": "Follow a context's sampling_params from the tokenizer to the sampler.",
    "prompt_logprobs": "Check that the model returns every token's logits when return_logits "
    "asks for them, and its compute_log_probabilities.",
}
_REPORT_IT = "Leave the port alone, and report this to Modular with audit.zip."


def serving_result(
    subchecks: list[Subcheck],
    failures: list[Failure],
    served: Served,
    reached: Sequence[Reach] = (),
) -> ServingResult:
    return ServingResult(
        subchecks=subchecks + served.subchecks,
        verdict=verdict_of(failures, served.mismatches),
        findings=[*map(failure_finding, failures), *map(mismatch_finding, served.mismatches)],
        notes=served.notes,
        failures=failures,
        mismatches=served.mismatches,
        reached=[*reached, *served.reached],
    )


def verdict_of(failures: list[Failure], mismatches: list[Mismatch]) -> VerdictName:
    if failures:
        return "graph" if any(map(_is_in_graph, failures)) else "decode_state"
    if mismatches:
        return "harness" if any(mismatch.repeats for mismatch in mismatches) else "inconclusive"
    return "parity"


def failure_finding(failure: Failure) -> Finding:
    if failure.far:
        return _far_finding(failure.far)
    condition, origin = failure.scenario.condition, failure.origin
    detail = f"{TITLES[condition].capitalize()}: {describe_miss(failure.scenario, failure.miss)}"
    fix = f"{_GRAPH_IS_RIGHT} {_STATE_FIXES[condition]}"
    evidence = []
    if condition == "large_batch" and failure.repeats:
        detail += f" It shows from a batch of {len(failure.shortest.requests)} requests."
    if origin:
        what = "gets other token ids than were sent"
        if origin.error is not None:
            what = f"is the first to go wrong, by {origin.error:.2g}"
        detail += f" In the tapped model {origin.site} {what}."
    elif failure.tapped_agrees is False:
        detail += " The tapped model does not fail so, which points at a fusion or a kernel."
    if _is_in_graph(failure):
        fix = "Check what depends on the number of tokens, and the path to the last token's logits."
    if failure.repeats:
        evidence.append(
            f"Shortest case: {_describe(failure.shortest)}. "
            f"{describe_miss(failure.shortest, failure.shortest_miss)}"
        )
    else:
        evidence.append("It did not fail again on a second try: suspect a race, or leftover state.")
    finding = Finding(
        sites=[origin.site] if origin else [],
        cause="untapped_graph" if _is_in_graph(failure) and not origin else condition,
        status="suspected" if failure.repeats and not _is_in_graph(failure) else "unexplained",
        detail=detail,
        fix=fix,
        evidence=evidence,
        figures=failure.figures,
        condition=condition,
        step=None if failure.miss.raised else failure.miss.step,
        shortest_prompt=max(request.prompt for request in failure.shortest.requests),
    )
    return _attributed(finding, failure)


def _far_finding(fault: FarFault) -> Finding:
    span, wrong_input = fault.played.span, fault.played.wrong_input
    where = f"positions {span.start} to {span.stop - 1} of a prompt"
    if span.is_step:
        where = f"a decode step at position {span.start}"
    said = [f"Long context: it shows in {where}."]
    if fault.played.raised:
        said.append(f"The model raised {fault.played.raised}")
    elif fault.error:
        off = f"{fault.sites[0]} is off by {fault.error:.2g}"
        said.append(f"There {off}; noise allows {fault.limit:.1e}.")
    if fault.angle:
        said.append(f"A rotary angle is off by {fault.angle:.2g} rad, which is past rounding.")
    if fault.agrees_until:
        said.append(f"The last position that was seen to agree is {fault.agrees_until}.")
    fix = "Check what depends on the position: the rotary table, a window, a chunk or a scale."
    if fault.is_declared:
        said.append("The exact evaluation agrees.")
        fix = "Keep positions and angles in float32 or in integers: 16 bits cannot hold them."
    if wrong_input:
        said.append(f"The graph was not handed the right {wrong_input}.")
        fix = "Leave the layers alone. Check the batch code and the cache's pages at that length."
    return Finding(
        sites=fault.sites,
        cause="long_context",
        status="suspected",
        detail=" ".join(said),
        fix=fix,
        condition="long_context",
        shortest_prompt=span.stop,
    )


def mismatch_finding(mismatch: Mismatch) -> Finding:
    only = (
        ""
        if mismatch.mode in ("alone", "sampled", "echo")
        else f" It shows only in the mode '{mismatch.mode}'."
    )
    only += "" if mismatch.repeats else " It did not happen again: suspect a race in the server."
    finding = Finding(
        sites=[],
        cause=mismatch.cause,
        status="suspected" if mismatch.repeats else "unexplained",
        detail=mismatch.detail + only,
        fix=f"Leave the graph alone: this lies outside it. {_HARNESS_FIXES[mismatch.cause]}",
        evidence=[f"Shortest request: {mismatch.shortest}"] if mismatch.shortest else [],
        condition=mismatch.mode,
        step=mismatch.step,
        shortest_prompt=mismatch.prompt_tokens,
    )
    return _attributed(finding, mismatch)


def _is_in_graph(failure: Failure) -> bool:
    """One whole prompt involves no state, unless the model was fed other ids."""
    if failure.far:
        return not failure.far.played.wrong_input
    has_other_ids = failure.origin is not None and failure.origin.error is None
    return failure.scenario.condition == "teacher_forced" and not has_other_ids


def _attributed(finding: Finding, tried: Attribution) -> Finding:
    lines = [f"With {o.flag} it {'goes away' if o.cures else 'stays'}." for o in tried.options]
    owners = {True: "max", False: "port", None: None}
    changes = {
        "option": next((option.flag for option in tried.options if option.cures), None),
        "owner": owners[tried.control_fails],
        "evidence": [*finding.evidence, *lines, *filter(None, [tried.control_detail])],
    }
    if tried.control_fails:
        changes["detail"] = f"{finding.detail} The fault is MAX's and not the port's."
        changes["fix"] = _REPORT_IT
    return finding.model_copy(update=changes)


def _describe(scenario: Scenario) -> str:
    if scenario.condition == "large_batch":
        return f"{len(scenario.requests)} short prompts in one batch"
    parts = [
        f"the first {r.prompt} tokens of probe {r.probe}"
        + (f" in chunks of {r.chunk}" if r.chunk else "")
        + (f" and {r.steps} decode step{'s' * (r.steps > 1)}" if r.steps else "")
        for r in scenario.requests
    ]
    is_batched = scenario.prefill_together or scenario.decode_together
    return (", batched with " if is_batched else ", then ").join(parts)
