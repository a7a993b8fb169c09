"""Judges one answer of the server against the reference's probe."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from itertools import zip_longest

from maxparity.compare.measure.sightings import (
    Reroute,
    RerouteResult,
    SeenLogprob,
    SeenToken,
    Sighting,
)
from maxparity.records.evidence.server import Answer, Mismatch, Server
from maxparity.records.probes import Probe
from maxparity.records.remarks import Remark, Value
from maxparity.records.serving import Exchange

# Each of two logits may stray as far as the worst of its row did in the stepped model.
TIE_MULTIPLE = 2
LEAST_NOISE = 1e-4  # the probe's own logprobs come from float32


@dataclass(frozen=True)
class NearTie:
    note: Remark


class AnswerJudge:
    def __init__(self, probe: Probe, exchange: Exchange, noise: Sequence[float]) -> None:
        """`noise` says, for each step of the continuation, how far a right logit may stray."""
        self._probe, self._exchange = probe, exchange
        self._slack = [TIE_MULTIPLE * max(value, LEAST_NOISE) for value in noise]

    def first_difference(self) -> Mismatch | NearTie | None:
        if error := self._exchange.error:
            return self._mismatch("request_failed", Answer.REQUEST_FAILS, error=error)
        return self._of_prompt() or self._of_tokens() or self._of_text() or self._of_logprobs()

    def missing_logprobs(self) -> Mismatch | None:
        """A stop token may come without one, and so may what a parser takes out of the text."""
        exchange = self._exchange
        given, tokens = len(exchange.logprobs), len(exchange.token_ids)
        owed = tokens - (exchange.finish_reason != "length")
        if exchange.mode != "logprobs" or exchange.text is None or given >= owed:
            return None
        return self._mismatch("logprobs", Answer.LOGPROBS_MISSING, given=given, tokens=tokens)

    def with_other_experts(self, found: Mismatch, reroute: Reroute) -> RerouteResult:
        """Ask whether the reference gives that answer too, at a near-tie of experts."""
        sightings = list(self._sightings(found))
        return (
            worst(reroute(self._probe.name, self._probe.ids, sightings)) if sightings else "wrong"
        )

    def _sightings(self, found: Mismatch) -> Iterator[Sighting]:
        """Every logprob up to another token must be reproduced."""
        if found.cause not in ("generated_tokens", "logprobs") or found.step is None:
            return
        first = len(self._probe.prompt_ids) - 1
        tokens = self._exchange.token_ids[: len(self._probe.continuation)]
        if found.cause == "generated_tokens":
            tokens = tokens[: found.step + 1]
            yield SeenToken(first + found.step, tokens[-1], self._slack[found.step])
        for step, (token, value) in enumerate(zip(tokens, self._exchange.logprobs, strict=False)):
            yield SeenLogprob(first + step, token, value, self._logprob_slack(step))

    def _of_prompt(self) -> Mismatch | None:
        ids, expected = self._exchange.prompt_ids, self._probe.prompt_ids
        if (at := _first_unequal(ids, expected)) is None:
            return None
        return self._mismatch(
            "prompt_tokens",
            Answer.OTHER_PROMPT_IDS,
            position=at,
            context=self._context(at),
            ids=ids[at : at + 4],
            expected=expected[at : at + 4],
            text="".join(self._probe.pieces[: len(expected)][at : at + 4]),
        )

    def _of_tokens(self) -> Mismatch | NearTie | None:
        probe, served, reason = self._probe, self._exchange.token_ids, self._exchange.finish_reason
        if probe.prompt.tools and reason == "tool_calls":  # a parser's word for either ending
            reason = "stop" if probe.stopped else "length"
        stopped = reason == "stop"
        if stopped and probe.stopped and served == probe.continuation[:-1]:
            served = probe.continuation  # a route may leave the stop token out
        step = _first_unequal(served, probe.continuation)
        if step is not None and step < min(len(served), len(probe.continuation)):
            return self._of_other_token(step, served[step])
        given = str(self._exchange.finish_reason)
        if step is not None or stopped != probe.stopped:
            return self._mismatch(
                "stop_tokens" if step is not None or stopped else "finish_reason",
                Answer.MISSES_THE_STOP if probe.stopped else Answer.OTHER_ENDING,
                step,
                tokens=len(served),
                context=self._context(len(probe.prompt_ids) + len(served)),
                reason=given,
                last=probe.continuation[-1],
                expected=len(probe.continuation),
            )
        if not stopped and reason != "length":
            return self._mismatch("finish_reason", Answer.OTHER_FINISH_REASON, reason=given)
        return None

    def _of_other_token(self, step: int, token: int) -> Mismatch | NearTie:
        probe, position = self._probe, len(self._probe.prompt_ids) + step
        best, *others = probe.choices[step]
        logprob = next((choice.logprob for choice in others if choice.token == token), -math.inf)
        margin, context = (
            0 if token == best.token else best.logprob - logprob,
            self._context(position),
        )
        if margin <= self._slack[step]:
            return NearTie(
                Server.TOKEN_NEAR_TIE.of(
                    probe=probe.name, step=step, context=context, margin=margin
                )
            )
        return self._mismatch(
            "generated_tokens",
            Answer.OTHER_TOKEN if margin < math.inf else Answer.UNLIKELY_TOKEN,
            step,
            context=context,
            token=token,
            expected=probe.continuation[step],
            text=probe.pieces[position],
            margin=margin,
            others=len(others),
        )

    def _of_text(self) -> Mismatch | None:
        """Given tools, a parser holds back any text that may begin a call."""
        probe, text = self._probe, self._exchange.text
        if text is None or probe.prompt.tools or _same_text(text, probe):
            return None
        return self._mismatch("text_recovery", Answer.OTHER_TEXT, text=text, reply=probe.reply)

    def _of_logprobs(self) -> Mismatch | None:
        pairs = zip(self._exchange.logprobs, self._probe.choices, strict=False)
        for step, (value, (best, *_)) in enumerate(pairs):
            if not abs(value - best.logprob) <= self._logprob_slack(step):
                return self._mismatch(
                    "logprobs", Answer.OTHER_LOGPROB, step, logprob=value, expected=best.logprob
                )
        return None

    def _logprob_slack(self, step: int) -> float:
        return 2 * self._slack[step] + 1e-3

    def _context(self, position: int) -> str:
        return "".join(self._probe.pieces[:position][-6:])

    def _mismatch(
        self, cause: str, kind: Answer, step: int | None = None, **values: Value
    ) -> Mismatch:
        if step is not None:
            values["step"] = step
        probe = self._probe.name
        seen = kind.of(route=self._exchange.route, probe=probe, **values)
        return Mismatch(cause=cause, topic=self._exchange.mode, seen=seen, probe=probe, step=step)


def is_refusal(exchange: Exchange) -> bool:
    """Say whether the server turned the request down, as opposed to failing at it."""
    return exchange.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)


def worst(outcomes: Sequence[RerouteResult]) -> RerouteResult:
    return max(outcomes, key=["reproduced", "undecided", "wrong"].index)


def _first_unequal(expected: list[int], actual: list[int]) -> int | None:
    return next((at for at, (a, b) in enumerate(zip_longest(expected, actual)) if a != b), None)


def _same_text(text: str, probe: Probe) -> bool:
    """Decoders differ harmlessly on outer spaces, special tokens and a character cut in half."""
    with_special = "".join(probe.pieces[len(probe.prompt_ids) : -1 if probe.stopped else None])
    whole, broken, _ = probe.reply.partition("\ufffd")
    if broken:
        return text.strip().startswith(whole.strip())
    readings = [probe.reply] if "\ufffd" in with_special else [probe.reply, with_special]
    return text.strip() in map(str.strip, readings)
