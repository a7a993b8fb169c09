"""Checks what lies between a request and its ids, which takes no model and no server."""

from collections.abc import Callable, Mapping
from datetime import date
from typing import Any

from maxparity.candidate.client import Answers
from maxparity.errors import InputError
from maxparity.records.evidence.coverage import Gap
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.evidence.server import Mismatch, Sampling, Server
from maxparity.records.evidence.serving import Serving, ServingResult, Subcheck
from maxparity.records.probes import Probe
from maxparity.records.results import Health
from maxparity.serving.server.distributions import Sampler, sampler_of
from maxparity.serving.server.greedy import GreedyCheck

# For a request's settings: those that MAX resolves, and those in the port's context.
Resolve = Callable[[Mapping[str, Any]], tuple[Mapping[str, Any], Mapping[str, Any]]]

_EVERY_SETTING = vars(Sampler(0.7, 13, 0.85, 0.05, 1.1, 0.3, 0.2)) | {"seed": 7}
# Keys of generation_config.json that change what transformers generates.
_OF_TRANSFORMERS = {"typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "num_beams": 1}
_OF_TRANSFORMERS |= {"no_repeat_ngram_size": 0}


def check_tokenizer(
    client: Answers, probes: list[Probe], stop_ids: list[int] | None, health: Health
) -> ServingResult:
    """The client has no model behind it, and answers with the reference's tokens."""
    answers = with_stop_set(
        GreedyCheck(client, probes, {}).run(["alone"]), stop_ids, health, probes
    )
    answers = answers.amended(Mismatch, lambda _: {"topic": "tokenizer"})
    if answers.faults:  # the stop set may be wrong, though every answer is right
        failed = Subcheck(topic="alone", state="failed", remark=answers.faults[0].seen)
        answers = answers.model_copy(update={"subchecks": [failed]})
    return answers.under("tokenizer") + unreached_chats(health)


def unreached_chats(health: Health) -> ServingResult:
    """List the chats that the template could not be given."""
    gaps = (Gap.QUOTED.of(text=gap) for gap in health.template_gaps)
    return sum((ServingResult.of("chats", "unreached", gap) for gap in gaps), ServingResult())


def with_stop_set(
    result: ServingResult, stop_ids: list[int] | None, health: Health, probes: list[Probe]
) -> ServingResult:
    """Add a stop token that is missing or made up, though no probe may reach it."""
    if stop_ids is None or set(health.stop_ids) <= set(stop_ids) <= set(health.declared_stop_ids):
        return result
    stop_set = Server.OTHER_STOP_SET.of(ids=stop_ids, expected=health.stop_ids)
    # A reply lacks the text of its stop token, so one that is made up is no fault of the decoder.
    cut = {probe.name for probe in probes if set(probe.continuation[:-1]) & set(stop_ids)}
    found = {own.cause: own for own in result.faults_of(Mismatch)}
    if "text_recovery" in found and found["text_recovery"].probe in cut:
        del found["text_recovery"]
    if known := found.get("stop_tokens"):
        both = Serving.SEVERAL_SEEN.of(seen=[known.seen, stop_set])
        found["stop_tokens"] = known.model_copy(update={"seen": both})
    else:
        found["stop_tokens"] = Mismatch(cause="stop_tokens", topic="alone", seen=stop_set)
    return result.model_copy(update={"hypotheses": [Hypothesis(claim=c) for c in found.values()]})


def require_same_day(result: ServingResult, day: str | None) -> None:
    """A prompt that was made yesterday is no measure for a template that prints today's date."""
    is_stale = day not in (None, date.today().isoformat())
    if is_stale and any(fault.cause == "prompt_tokens" for fault in result.faults):
        raise InputError(
            f"The chat template prints the date, and this run's prompts were made on {day}. "
            "Run again."
        )


def check_settings(resolve: Resolve, stated: Mapping[str, Any]) -> ServingResult:
    """A request's sampling settings must reach the sampler. `stated` is generation_config.json."""
    for cause, asked in (
        ("generated_tokens", {"temperature": 0}),
        ("sampling", _EVERY_SETTING),
        ("sampling", {}),
    ):
        right, own = resolve(asked)
        changes = [
            Sampling.SETTING_CHANGED.of(setting=f"{key}={own[key]}", expected=str(right[key]))
            for key in asked or vars(Sampler())
            if own[key] != right[key]
        ]
        if changes:
            kind = Sampling.SETTINGS_CHANGED if asked else Sampling.DEFAULTS_CHANGED
            seen = kind.of(changes=changes)
            return ServingResult.failed(Mismatch(cause=cause, topic="sampling_settings", seen=seen))
    result = ServingResult.of("sampling_settings", "passed", Sampling.SETTINGS_ARRIVE.of())
    if settings := _not_applied(own, stated):
        result += ServingResult(notes=[Sampling.SETTINGS_NOT_APPLIED.of(settings=settings)])
    return result


def _not_applied(own: Mapping[str, Any], stated: Mapping[str, Any]) -> list[str]:
    wanted = vars(sampler_of(stated))
    keys = [key for key in wanted if key in stated and own[key] != wanted[key]]
    keys += [key for key, off in _OF_TRANSFORMERS.items() if stated.get(key) not in (None, off)]
    return [f"{key}={stated[key]}" for key in keys]
