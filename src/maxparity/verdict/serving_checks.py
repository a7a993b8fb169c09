"""The rows of coverage that decoding, embeddings, the tokenizer and the server give."""

from collections.abc import Iterator

from maxparity.records.coverage import Aspect
from maxparity.records.evidence.coverage import Reach
from maxparity.records.evidence.decoding import DecodingFailure, FarFault
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.evidence.server import Mismatch
from maxparity.records.evidence.serving import (
    ASPECT_OF,
    TOPICS_OF,
    Serving,
    ServingFault,
    ServingResult,
    Subcheck,
)
from maxparity.records.verdict import CheckName

_CHECK_OF: dict[Aspect, CheckName] = {"tokenizer": "tokenizer", "server": "server"}
# An aspect passes only with one of these. Its other subchecks can only hold it back.
_DECISIVE = {
    *("incremental_decode", "pooling", "large_batch", "mixed_batch"),
    *("long_context", "longest_text", "tokenizer", "token_ids", "alone"),
}


def reached_by_serving(traced: ServingResult | None, served: ServingResult | None) -> list[Reach]:
    """`traced` is of the traced graph and the tokenizer, `served` of a model that really ran."""
    rows = list(_rows(traced, is_traced=True)) if traced else []
    if served:
        if traced is None:
            rows += _of_served_tokenizer(served)
        rows += [*_rows(served, is_traced=False), *_of_compiled_graph(served)]
    return rows


def _rows(result: ServingResult, is_traced: bool) -> Iterator[Reach]:
    for hypothesis, fault in zip(result.hypotheses, result.faults, strict=True):
        if fault.verdict == "graph":
            yield _in_the_graph(hypothesis, fault, is_traced)
        else:
            yield _of_fault(hypothesis, fault, ASPECT_OF[fault.topic])
        for topic in fault.also if isinstance(fault, DecodingFailure) else ():
            why = Serving.CONDITION_FAILED.of(topic=topic)
            yield Reach(aspect=ASPECT_OF[topic], state="failed", why=why)
    for subcheck in result.subchecks:
        if subcheck.topic == "decoding":
            yield from _of_all_decoding(subcheck)
        elif row := _of_subcheck(subcheck, result):
            yield row


def _in_the_graph(hypothesis: Hypothesis, fault: ServingFault, is_traced: bool) -> Reach:
    aspect: Aspect = "layers" if is_traced else "compiled"
    why = Serving.DIFFERS_ON_A_PROMPT.of(is_traced=is_traced)
    if isinstance(fault, FarFault):
        aspect, why = "long_context", fault.seen
    check: CheckName = "traced_graph" if is_traced else "compiled_graph"
    return Reach(aspect=aspect, state="failed", why=why, check=check, hypotheses=[hypothesis])


def _of_fault(hypothesis: Hypothesis, fault: ServingFault, aspect: Aspect) -> Reach:
    check, why, found = _CHECK_OF.get(aspect, "decoding"), fault.seen, [hypothesis]
    if fault.verdict == "inconclusive":
        why = Serving.NOT_REPEATED.of(seen=why)
        return Reach(aspect=aspect, state="unreached", why=why, check=check, hypotheses=found)
    if isinstance(fault, DecodingFailure):
        why = Serving.CONDITION_FAILED.of(topic=fault.topic)
    return Reach(
        aspect=aspect, state="failed", why=why, check=check, hypotheses=found, verdict=fault.verdict
    )


def _of_subcheck(subcheck: Subcheck, result: ServingResult) -> Reach | None:
    topic, why = subcheck.topic, subcheck.remark
    aspect = ASPECT_OF[topic]
    check = _CHECK_OF.get(aspect, "decoding")
    match subcheck.state:
        case "undecided":
            return Reach(aspect=aspect, state="unreached", why=why, check=check)
        case "unreached":
            if aspect == "server":
                why = Serving.PART_UNREACHED.of(topic=topic, why=why)
            return Reach(aspect=aspect, state="unreached", why=why)
        case "passed" if topic in _DECISIVE:
            if topic == "incremental_decode":
                passed: list[str] = [own for own in TOPICS_OF[aspect] if result.passed(own)]
                why = Serving.CONDITIONS_PASSED.of(topics=passed)
            is_whole_check = aspect == check
            return Reach(
                aspect=aspect, state="passed", why=why, check=check if is_whole_check else None
            )
        case "not_applicable" if topic in _DECISIVE and why.kind == Serving.ONE_AT_A_TIME:
            return Reach(aspect=aspect, state="passed", why=why)  # there is no batch to get wrong
    return None


def _of_all_decoding(subcheck: Subcheck) -> Iterator[Reach]:
    why = subcheck.remark
    if subcheck.state == "passed":
        yield Reach(aspect="decoding", state="passed", why=why)
    elif subcheck.state == "not_applicable":  # the compiled model is stepped in its place
        yield Reach(aspect=None, state="unreached", why=why, check="decoding")
    else:
        why = Serving.COMPILE_INSTEAD.of(why=why)
        yield Reach(aspect="decoding", state="unreached", why=why, check="decoding")
        yield Reach(aspect="batches", state="unreached", why=why)


def _of_compiled_graph(served: ServingResult) -> list[Reach]:
    """Whole prompts show the graph alone, with no state."""
    if served.passed("teacher_forced", "pooling"):
        why = Serving.AGREES_ON_PROBES.of()
        return [Reach(aspect="compiled", state="passed", why=why, check="compiled_graph")]
    return [
        Reach(aspect="compiled", state="unreached", why=own.remark, check="compiled_graph")
        for own in served.subchecks
        if own.state == "undecided" and own.topic in ("teacher_forced", "pooling")
    ]


def _of_served_tokenizer(served: ServingResult) -> Iterator[Reach]:
    """With no traced graph, only the server has used the tokenizer."""
    for hypothesis in served.hypotheses:
        fault = hypothesis.claim
        if isinstance(fault, Mismatch) and fault.is_in_tokenizer and fault.mode == "alone":
            yield _of_fault(hypothesis, fault, "tokenizer")
    for own in served.subchecks:
        if (own.topic, own.state) == ("alone", "passed"):
            yield Reach(aspect="tokenizer", state="passed", why=own.remark, check="tokenizer")
