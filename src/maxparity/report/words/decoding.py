"""The words for evidence from stepping a model, and from its far positions."""

from maxparity.diagnose.rank import Conclusion
from maxparity.records.evidence.decoding import Decoding, DecodingFailure, FarFault, LongContext
from maxparity.records.remarks import Remark
from maxparity.records.serving import Condition, Request, Scenario
from maxparity.records.sites import name_sites
from maxparity.report.words.graph_inputs import how_it_differs, how_to_mend, why_no_line
from maxparity.report.words.registry import Words, counted, describe
from maxparity.report.words.remarks import add_sentences, sentence
from maxparity.report.words.serving import attributed, title

_FIXES: dict[Condition, str] = {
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


def _extent(length: int, is_set: bool) -> str:
    return (
        f"up to the max_length of {length} that you set"
        if is_set
        else f"up to a length of {length}"
    )


def _far_positions_agree(named: list[str], length: int, is_set: bool, compiled: int) -> str:
    across = ", ".join(["each power of two", *named])
    said = f"Every layer agrees across {across}, {_extent(length, is_set)}."
    return f"{said} The compiled model runs with a max_length of {compiled}." if compiled else said


def _far_unreached(why: Remark, longest: int) -> str:
    return (
        f"{sentence(why).rstrip('.')}. A max_length of at most {longest} in max_args is checked "
        "with a whole prompt. Otherwise waive long_context."
    )


add_sentences(
    {
        Decoding.LOGITS_AGREE: "The logits of {passes} passes are within noise; the worst differ "
        "by {error:.1e}.",
        Decoding.BATCHES_AGREE: "Batches of {sizes} requests agree, with a max_batch_size of "
        "{largest}.",
        Decoding.FIRST_BLOCKS_AGREE: "In the first block of each kind, every step agrees with a "
        "whole prefill.",
        Decoding.LOGITS_OFF: "At step {step} of probe {probe} (position {position}) the logits are "
        "off by {error:.2g}; noise allows {limit:.1e}.",
        Decoding.MODEL_RAISED: "The model raised {error}",
        Decoding.LOGITS_TOO_NOISY: lambda topic: (
            f"Under {title(topic)}, the reference is too noisy, or unknown, to judge the logits."
        ),
        Decoding.CACHE_HIT_UNDECIDED: "A hit in the prefix cache changes the logits, and the "
        "reference's own depend on how it is stepped, so neither can be called right. Set "
        "max_args={{enable_prefix_caching: false}}.",
        Decoding.FAILS_WHEN_FRESH: "A request already fails on a fresh model.",
        Decoding.TOO_LONG_TO_FILL: "max_length is above {longest}.",
        Decoding.NO_CHUNKED_PREFILL: "The candidate does not prefill in chunks.",
        Decoding.NO_PREFIX_CACHE: "The candidate keeps no prefix cache.",
        Decoding.NO_CACHE_HIT: "No request hit the cache.",
        Decoding.STATE_IS_ROUNDED: "The port's 16-bit state leaves its graph between passes, where "
        "it is rounded, so decoding is held to the noise of 16 bits.",
        Decoding.REFERENCE_DEPENDS_ON_PATH: "The reference's own decoding differs from its whole "
        "prefill, by {error:.2g} at position {position} of probe {probe}. The candidate may follow "
        "either.",
        LongContext.FAR_POSITIONS_AGREE: _far_positions_agree,
        LongContext.WHOLE_PROMPT_AGREES: lambda length, is_set: (
            f"A whole prompt agrees, {_extent(length, is_set)}."
        ),
        LongContext.LEAVES_THE_REFERENCE: lambda position, sites: (
            f"By position {position}, the candidate differs from the reference at "
            f"{name_sites(sites) or 'its output'}."
        ),
        LongContext.FAR_UNREACHED: _far_unreached,
        LongContext.NO_WHOLE_PROMPT: "No prompt that fills max_length could be judged.",
        LongContext.NOT_TRACED_TO_SKIP: "Only a traced graph can skip positions.",
        LongContext.FAILS_AT_LENGTH: "At the length that would be served: {why}",
        LongContext.RAISES_AFTER_A_SKIP: "After a skip to a position that the probes passed, the "
        "model raised {error}",
        LongContext.DIFFERS_AFTER_A_SKIP: "After a skip to a position that the probes passed, the "
        "model differs at {sites:sites}.",
        LongContext.REFERENCE_CANNOT_SKIP: "The reference cannot skip positions: {error}",
        LongContext.SPAN_HAS_NO_SITE: "No site could be compared in the {span}.",
        LongContext.SPAN_TOO_NOISY: "In the {span} the reference is too noisy at {sites:sites}.",
    }
)


@describe.register
def _failure(failure: DecodingFailure, conclusion: Conclusion, subject: str) -> Words:
    condition, origin, shortest = failure.scenario.condition, failure.origin, failure.shortest
    name = title(condition)
    wrong = failure.wrong_inputs or []
    said = [*map(how_it_differs, wrong), f"{name[0].upper()}{name[1:]}: {sentence(failure.seen)}"]
    if wrong and conclusion.status == "confirmed":
        inputs = "that input" if len(wrong) == 1 else "those inputs"
        said.append(f"With {inputs} put right, the logits agree.")
    if failure.also:
        said.append(f"The same fault also fails {' and '.join(map(title, failure.also))}.")
    if condition == "large_batch" and failure.repeats:
        said.append(f"It shows from a batch of {len(shortest.requests)} requests.")
    if origin and origin.error is None:
        said.append(f"In the tapped model {origin.site} gets other token ids than were sent.")
    elif origin:
        first = f"is the first to go wrong, by {origin.error:.2g}"
        said.append(f"In the tapped model {origin.site} {first}.")
    elif failure.tapped_agrees is False:
        said.append("The tapped model does not fail so, which points at a fusion or a kernel.")
    fix = f"Leave the layers alone: they are right on a whole prompt. {_FIXES[condition]}"
    if failure.verdict == "graph":
        fix = "Check what depends on the number of tokens, and the path to the last token's logits."
    elif wrong:
        fix = " ".join(how_to_mend(own, condition == "prefix_cache") for own in wrong)
    elif failure.wrong_inputs is not None and origin and origin.error is not None:
        fix = f"Check how {origin.site} writes and reads its cache or state, and what it is given."
    if failure.wrong_inputs is not None and failure.verdict != "graph" and not conclusion.lines:
        said.append(why_no_line(wrong))
    case = "It did not fail again on a second try: suspect a race, or leftover state."
    if failure.repeats:
        miss = sentence(failure.shortest_miss.within(shortest))
        case = f"Shortest case: {_scenario(shortest)}. {miss}"
    fields = {
        "condition": condition,
        "step": None if failure.miss.raised else failure.miss.step,
        "shortest_prompt": max(request.prompt for request in shortest.requests),
    }
    return attributed(Words(" ".join(said), fix, [case], fields), failure)


def _scenario(scenario: Scenario) -> str:
    if scenario.condition == "large_batch":
        return f"{len(scenario.requests)} short prompts in one batch"
    is_batched = scenario.prefill_together or scenario.decode_together
    return (", batched with " if is_batched else ", then ").join(map(_request, scenario.requests))


def _request(request: Request) -> str:
    said = f"the first {request.prompt} tokens of probe {request.probe}"
    if request.chunk:
        said += f" in chunks of {request.chunk}"
    if request.steps:
        said += f" and {counted(request.steps, 'decode step')}"
    return said


@describe.register
def _far(fault: FarFault, conclusion: Conclusion, subject: str) -> Words:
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
        said.append("No line is shown, because the batch code is not followed at far positions.")
        fix = "Leave the layers alone. Check the batch code and the cache's pages at that length."
    fields = {"condition": "long_context", "shortest_prompt": span.stop}
    return Words(" ".join(said), fix, fields=fields)
