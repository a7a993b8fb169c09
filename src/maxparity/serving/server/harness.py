"""Judges one answer of the server against the reference's probe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from itertools import zip_longest
from typing import Literal

from maxparity.records.coverage import Aspect, Reach
from maxparity.records.probes import Probe
from maxparity.records.results import Health
from maxparity.records.serving import Exchange, Mismatch, Served, Subcheck

# Each of two logits may stray as far as the worst of its row did in the stepped model.
TIE_MULTIPLE = 2
RETRIES = 3
LEAST_NOISE = 1e-4  # the probe's own logprobs come from float32
# No option of the scheduler changes how text becomes ids and back.
IN_THE_TOKENIZER = ("prompt_tokens", "text_recovery", "stop_tokens")


@dataclass(frozen=True)
class NearTie:
    detail: str


def judge_exchange(
    probe: Probe, exchange: Exchange, noise: Sequence[float]
) -> Mismatch | NearTie | None:
    """`noise` says, for each step of the continuation, how far a right logit may stray."""

    def mismatch(cause: str, detail: str, step: int | None = None) -> Mismatch:
        detail = f"{exchange.route}, probe {probe.name}: {detail}"
        return Mismatch(cause=cause, detail=detail, probe=probe.name, mode=exchange.mode, step=step)

    if exchange.error:
        return mismatch("request_failed", exchange.error)
    if (at := first_difference(exchange.prompt_ids, probe.prompt_ids)) is not None:
        wanted = "".join(probe.pieces[: len(probe.prompt_ids)][at : at + 4])
        return mismatch(
            "prompt_tokens",
            f"the prompt's ids first differ at position {at}, after {_context(probe, at)}. The "
            f"server has {exchange.prompt_ids[at : at + 4]}, the reference "
            f"{probe.prompt_ids[at : at + 4]} ({wanted!r}).",
        )
    served, reason = exchange.token_ids, exchange.finish_reason
    if probe.prompt.tools and reason == "tool_calls":  # a parser's word for either ending
        reason = "stop" if probe.stopped else "length"
    stopped = reason == "stop"
    if stopped and probe.stopped and served == probe.continuation[:-1]:
        served = probe.continuation  # a route may leave the stop token out
    slack = [TIE_MULTIPLE * max(value, LEAST_NOISE) for value in noise]
    step = first_difference(served, probe.continuation)
    if step is not None and step < len(probe.continuation):
        where = f"step {step}, after {_context(probe, len(probe.prompt_ids) + step)}"
        best, *others = probe.choices[step]
        expected = f"{probe.continuation[step]} ({probe.pieces[len(probe.prompt_ids) + step]!r})"
        if step < len(served):
            actual = next((c.logprob for c in others if c.token == served[step]), -math.inf)
            margin = 0 if served[step] == best.token else best.logprob - actual
            if margin <= slack[step]:
                return NearTie(
                    f"Probe {probe.name} takes another token at {where}. That is a near-tie, with "
                    f"a margin of {margin:.2g} inside the noise, and no fault. Later steps were "
                    "not compared."
                )
            lead = f"{margin:.2g}" if margin < math.inf else f"over {len(others)} other tokens"
            detail = (
                f"at {where}, the server gives token {served[step]} and the reference {expected}"
            )
            return mismatch("generated_tokens", f"{detail}, which leads by {lead}.", step)
    if step is not None or stopped != probe.stopped:
        ending = f"stops at token {probe.continuation[-1]}" if probe.stopped else "is still going"
        return mismatch(
            "stop_tokens" if step is not None or stopped else "finish_reason",
            f"the server ends after {len(served)} tokens, at "
            f"{_context(probe, len(probe.prompt_ids) + len(served))}, with reason "
            f"{exchange.finish_reason!r}; the reference {ending} after {len(probe.continuation)}.",
            step,
        )
    if not stopped and reason != "length":
        return mismatch("finish_reason", f"it is {exchange.finish_reason!r} and not 'length'.")
    # Given tools, a parser holds back any text that may begin a call.
    if (
        exchange.text is not None
        and not probe.prompt.tools
        and not _same_text(exchange.text, probe)
    ):
        detail = f"the same ids read {exchange.text!r}, and {probe.reply!r} in the reference."
        return mismatch("text_recovery", detail)
    for step, (value, choices) in enumerate(zip(exchange.logprobs, probe.choices, strict=False)):
        if not abs(value - choices[0].logprob) <= 2 * slack[step] + 1e-3:
            detail = f"at step {step} the logprob is {value:.4g}, and the reference's"
            return mismatch("logprobs", f"{detail} {choices[0].logprob:.4g}.", step)
    return None


def judge_stop_set(stop_ids: list[int] | None, health: Health) -> Mismatch | None:
    """Find a stop token that is missing or made up, though no probe may reach it."""
    if stop_ids is None or set(health.stop_ids) <= set(stop_ids) <= set(health.declared_stop_ids):
        return None
    detail = f"A request ends at the tokens {stop_ids}; the reference's are {health.stop_ids}."
    return Mismatch(cause="stop_tokens", detail=detail)


def is_refusal(exchange: Exchange) -> bool:
    """Say whether the server turned the request down, as opposed to failing at it."""
    return exchange.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)


def unreached(name: str, reason: str) -> Served:
    """Leave out a part of the server's check in which a fault could hide."""
    return Served(
        subchecks=[Subcheck(name=name, state="not run", detail=reason)],
        mismatches=[],
        notes=[],
        reached=[Reach(aspect="server", state="unreached", detail=f"{name}: {reason}")],
    )


def with_reach(aspect: Aspect, served: Served, gaps: Sequence[str] = ()) -> Served:
    """Say how the aspect fared. `gaps` are the chats that the template could not be given."""
    rows = [Reach(aspect=aspect, state="unreached", detail=gap) for gap in gaps]
    for found in served.mismatches:
        state: Literal["failed", "unreached"] = "failed" if found.repeats else "unreached"
        again = "" if found.repeats else " It did not happen again: run once more."
        rows.append(Reach(aspect=aspect, state=state, detail=found.detail + again))
    agreed = next((own.detail for own in served.subchecks if own.state == "passed"), None)
    if agreed and not served.mismatches:
        rows.append(Reach(aspect=aspect, state="passed", detail=agreed))
    return served.model_copy(update={"reached": served.reached + rows})


def first_difference(expected: list[int], actual: list[int]) -> int | None:
    return next((at for at, (a, b) in enumerate(zip_longest(expected, actual)) if a != b), None)


def _context(probe: Probe, position: int) -> str:
    return repr("".join(probe.pieces[:position][-6:]))


def _same_text(text: str, probe: Probe) -> bool:
    """Decoders differ harmlessly on outer spaces, special tokens and a character cut in half."""
    with_special = "".join(probe.pieces[len(probe.prompt_ids) : -1 if probe.stopped else None])
    whole, broken, _ = probe.reply.partition("\ufffd")
    if broken:
        return text.strip().startswith(whole.strip())
    readings = [probe.reply] if "\ufffd" in with_special else [probe.reply, with_special]
    return text.strip() in map(str.strip, readings)
