"""The words that the checks of decoding, embeddings, the tokenizer and the server share."""

from collections.abc import Iterator
from dataclasses import replace

from maxparity.records.evidence.serving import (
    Control,
    Serving,
    ServingFault,
    ServingResult,
    Subcheck,
    Topic,
)
from maxparity.records.verdict import SubcheckRow
from maxparity.report.words.registry import Words
from maxparity.report.words.remarks import add_sentences, sentence

TITLES: dict[Topic, str] = {
    "previous_request": "requests A, B, A",
    "teacher_forced": "teacher-forced",
    "declared_decode": "incremental decode, as declared",
    "context_limit": "decode up to max_length",
    "ragged_prefill": "ragged batch, prefill",
    "ragged_decode": "ragged batch, decode",
    "large_batch": "large batches",
    "prefix_cache": "prefix-cache hit",
    "tokenizer": "tokenizer, with no server",
    "chats": "the template's chats",
    "sampling_settings": "sampling settings, with no server",
    "alone": "max serve",
    "streamed": "max serve, streamed",
    "logprobs": "max serve, logprobs",
    "concurrent": "max serve, concurrent",
    "sampled": "max serve, sampling",
    "echo": "max serve, echo",
    "withheld_logprobs": "logprobs",
    "min_p": "sampling with min_p",
    "penalties": "sampling with penalties",
    "repetition_penalty": "sampling with repetition_penalty",
    "presence_penalty": "sampling with presence_penalty",
    "frequency_penalty": "sampling with frequency_penalty",
}
_WITH_NO_MODEL: tuple[Topic, ...] = ("tokenizer", "chats", "sampling_settings")
_LISTED_AS_ASPECTS: tuple[Topic, ...] = ("decoding", "long_context", "chats")
_NOT_RUN = ("unreached", "not_applicable")
_OWNERS: dict[str, str] = {Control.CONTROL_FAILS: "max", Control.CONTROL_PASSES: "port"}


def title(topic: Topic) -> str:
    return TITLES.get(topic, topic.replace("_", " "))


add_sentences(
    {
        Serving.ONE_AT_A_TIME: "The candidate takes one request at a time.",
        Serving.UNKNOWN_OPS: "The evaluator does not know {ops}.",
        Serving.COMPILE_INSTEAD: "{why} Run where the model can be compiled, with compile=auto.",
        Serving.NEAR_TIES_UNDECIDED: "{seen} Near-ties of experts can move the logits that far, "
        "but no choice of them that was tried reproduces it. Run again with other prompts, or in "
        "a wider encoding.",
        Serving.WIDENED: "MAX's ModuleV3 loader does not cast 16-bit weights to float32, so MAX "
        "ran an exact float32 copy of the checkpoint. To serve the original at float32, cast in "
        "the weight adapter.",
        Serving.SEVERAL_SEEN: "{seen: }",
        Serving.AGREES_ON_PROBES: "It agrees on every probe.",
        Serving.CONDITIONS_PASSED: lambda topics: f"Passed: {'; '.join(map(title, topics))}.",
        Serving.CONDITION_FAILED: lambda topic: f"Failed: {title(topic)}.",
        Serving.DIFFERS_ON_A_PROMPT: lambda is_traced: (
            "The dump matches the reference, and the "
            f"{'traced graph' if is_traced else 'untapped model'} on a prompt does not."
        ),
        Serving.PART_UNREACHED: lambda topic, why: f"{title(topic)}: {sentence(why)}",
        Serving.NOT_REPEATED: "{seen} It did not happen again: run once more.",
        Control.CONTROL_PASSES: "The stock control passes the same probe with the same flags.",
        Control.CONTROL_FAILS: "The stock control fails in the same way, with the same flags.",
        Control.CONTROL_FAILS_TRACED: "The stock control fails in the same way, so the fault is "
        "MAX's or the evaluator's.",
        Control.CONTROL_NOT_TRIED: "The stock control could not be tried: {error}",
        Control.NO_CONTROL_NEEDED: "The candidate is MAX's own architecture, with no code of "
        "yours.",
    }
)


def attributed(words: Words, fault: ServingFault) -> Words:
    """Add what the options of `max serve` and the stock control have shown."""
    tried = [f"With {o.flag} it {'goes away' if o.cures else 'stays'}." for o in fault.options]
    owner = None
    if fault.control:
        tried.append(sentence(fault.control))
        owner = _OWNERS.get(fault.control.kind)
    fields = {**words.fields, "option": fault.cure, "owner": owner}
    words = replace(words, evidence=[*words.evidence, *tried], fields=fields)
    if owner != "max":
        return words
    detail = f"{words.detail} The fault is MAX's and not the port's."
    fix = "Leave the port alone, and report this to Modular with audit.zip."
    return replace(words, detail=detail, fix=fix)


def rows(traced: ServingResult | None, served: ServingResult | None) -> list[SubcheckRow]:
    """List all that was tried, on the traced graph first."""
    return [
        SubcheckRow(
            name=name,
            state=own.state if own.state in ("passed", "failed", "undecided") else "not run",
            detail=sentence(own.remark),
        )
        for name, own in _named(traced, served)
    ]


def not_run(traced: ServingResult | None, served: ServingResult | None) -> dict[str, str]:
    """Say why each subcheck was left out, unless either model has taken it."""
    subchecks = [own for _, own in _named(traced, served)]
    told = {own.topic for own in subchecks if own.state not in _NOT_RUN}.union(_LISTED_AS_ASPECTS)
    return {title(own.topic): sentence(own.remark) for own in subchecks if own.topic not in told}


def _named(
    traced: ServingResult | None, served: ServingResult | None
) -> Iterator[tuple[str, Subcheck]]:
    for own in traced.subchecks if traced else []:
        yield title(own.topic) + ("" if own.topic in _WITH_NO_MODEL else " (traced)"), own
    for own in served.subchecks if served else []:
        yield title(own.topic), own
