"""Checks a server's sampler against the reference's logits."""

from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

import numpy as np
from scipy.special import entr, softmax

from maxparity.records.evidence.server import Mismatch, Sampling
from maxparity.records.evidence.serving import Penalty, Serving, ServingResult, Topic
from maxparity.records.remarks import Remark
from maxparity.records.serving import Exchange
from maxparity.serving.budgets import DRAWS, DRAWS_AT_ONCE, RETRIES, SAMPLED_PROMPT
from maxparity.serving.server.answers import is_refusal
from maxparity.serving.server.distributions import (
    MOST_TOKENS,
    ProbeLogits,
    Sampler,
    penalised,
    readings,
    sampler_of,
)
from maxparity.store.dumps.tensors import Array

Complete = Callable[[list[int], Mapping[str, Any]], Exchange]  # takes ids, and a request's settings

FALSE_ALARMS = 1e-3 / 5  # of a round, for each of five settings at most
_SEED = 7
_TEMPERATURES = (0.1, 0.2, 0.35, 0.5, 0.7, 1.5, 2.0)
_PENALTIES: dict[Penalty, tuple[float, ...]] = {
    "repetition_penalty": (1.5, 2.0, 0.5, 0.1),
    "presence_penalty": (2.0, -2.0),
    "frequency_penalty": (2.0, -2.0),
}
_IGNORED: dict[Topic, Remark] = {
    "penalties": Sampling.PENALTIES_IGNORED.of(),
    "min_p": Sampling.MIN_P_IGNORED.of(),
}


@dataclass(frozen=True)
class _Start:
    ids: list[int]
    logits: Array
    slack: float


@dataclass
class _RequestError(Exception):
    ids: list[int]
    asked: Mapping[str, Any]
    answer: Exchange


class SamplingCheck:
    def __init__(
        self,
        complete: Complete,
        rows: list[ProbeLogits],
        may_ignore: Collection[str],
        at_other_experts: Collection[str] = (),
    ) -> None:
        """The server is known to ignore some settings, and to take other experts on some probes."""
        self._complete, self._rows = complete, rows
        self._may_ignore = may_ignore
        self._greedy = [own for own in rows if own.name not in at_other_experts]
        starts = {
            tuple(own.ids[: at + 1]): _Start(own.ids[: at + 1], own.logits[at], own.slack[at])
            for own in rows
            if not own.start
            for at in range(min(SAMPLED_PROMPT, len(own.logits)))
        }
        # The flatter a distribution is, the more a setting changes it.
        self._starts = sorted(starts.values(), key=lambda s: -entr(softmax(s.logits)).sum())[:2]

    def run(self, stated: Mapping[str, Any]) -> ServingResult:
        """`stated` is the checkpoint's generation_config.json."""
        # The request is greedy, so that a sampler's error is not taken for a refusal of ids.
        first = self._complete(self._starts[0].ids, _asked(vars(Sampler(0)), 1, 1))
        if is_refusal(first):
            refused = Sampling.IDS_REFUSED.of(error=first.error or "")
            return ServingResult.of("sampled", "unreached", refused)
        try:
            return self._judged(stated)
        except _RequestError as error:
            return self._failed(error)

    def _tokens(self, ids: list[int], asked: Mapping[str, Any]) -> list[int]:
        answer = self._complete(ids, asked)
        if answer.error or not answer.token_ids:
            raise _RequestError(ids, asked, answer)
        return answer.token_ids

    def _failed(self, error: _RequestError) -> ServingResult:
        again = (self._complete(error.ids, error.asked) for _ in range(RETRIES))
        seen = Sampling.SAMPLED_REQUEST_FAILS.of(
            asked=[f"{name}={value}" for name, value in error.asked.items()],
            ids=error.ids,
            error=error.answer.error or "",
        )
        repeats = any(answer.error or not answer.token_ids for answer in again)
        return self._mismatch("request_failed", seen, repeats)

    def _mismatch(self, cause: str, seen: Remark, repeats: bool = True) -> ServingResult:
        probe = self._rows[0].name
        return ServingResult.failed(
            Mismatch(cause=cause, topic="sampled", seen=seen, probe=probe, repeats=repeats)
        )

    def _judged(self, stated: Mapping[str, Any]) -> ServingResult:
        samplers = self._samplers()
        found = {name: self._misfit(sampler) for name, sampler in samplers.items()}
        found |= {"seed": self._unrepeated(), "penalties": self._unpenalised()}
        if found["min_p"] not in (None, _IGNORED["min_p"]):  # it may be the temperature's fault
            found["min_p"] = self._misfit(replace(samplers["min_p"], min_p=0)) or found["min_p"]
        ignored = [name for name, remark in _IGNORED.items() if found[name] == remark]
        judged = {name: remark for name, remark in found.items() if name not in ignored}
        result = ServingResult.of(
            "sampled", "passed", Sampling.SAMPLES_AGREE.of(settings=[*judged])
        )
        if differences := [remark for remark in judged.values() if remark]:
            result = self._mismatch("sampling", Serving.SEVERAL_SEEN.of(seen=differences))
        for name in ignored:
            result += ServingResult.of(name, "not_applicable", _IGNORED[name])
        for key in _PENALTIES:
            if "penalties" not in self._may_ignore and not any(self._turned_by(key)):
                result += ServingResult.of(
                    key, "unreached", Sampling.PENALTY_UNSEEN.of(penalty=key)
                )
        return result + ServingResult(notes=list(self._unfollowed_defaults(stated)))

    def _samplers(self) -> dict[str, Sampler]:
        """Choose values that would show if they were ignored."""
        logits = np.sort(self._starts[0].logits)[::-1][:MOST_TOKENS]
        plain, warm = softmax(logits).cumsum(), softmax(logits / 0.8)

        def change(temperature: float) -> float:
            total = softmax(logits / temperature).cumsum()
            return float(np.abs(total - plain).max() * (total[0] < 0.8))  # unlike greedy too

        half = float(np.clip(warm[warm.cumsum().searchsorted(0.4)] / warm[0], 0.02, 0.9))
        return {
            "temperature": Sampler(max(_TEMPERATURES, key=change)),
            "top_k": Sampler(0.8, top_k=3),
            "top_p": Sampler(0.8, top_p=0.4),
            "min_p": Sampler(0.8, min_p=round(half, 2)),
        }

    def _misfit(self, expected: Sampler, asked: Mapping[str, Any] | None = None) -> Remark | None:
        """Only a misfit after two prompts counts, which squares the chance of a false alarm."""
        detail = None
        for number, (start, count) in enumerate(zip(self._starts, DRAWS, strict=False)):
            seeds = range(1000 * number + 1, 1000 * number + 1 + count)
            sent = [_asked(vars(expected) if asked is None else asked, 1, seed) for seed in seeds]
            with ThreadPoolExecutor(DRAWS_AT_ONCE) as pool:
                drawn = [tokens[0] for tokens in pool.map(self._tokens, [start.ids] * count, sent)]
            scores = penalised(start.logits, expected, start.ids, [])
            if (misfit := _first_misfit(scores, expected, start.slack, drawn)) is None:
                return None
            is_excusable = expected.min_p and "min_p" in self._may_ignore and asked is None
            unfiltered = replace(expected, min_p=0)
            if is_excusable and not _first_misfit(scores, unfiltered, start.slack, drawn):
                return _IGNORED["min_p"]
            detail = Sampling.DRAWS_MISFIT.of(
                sampler=expected.settings, ids=start.ids, misfit=misfit
            )
        return detail

    def _unrepeated(self) -> Remark | None:
        ids, asked = self._starts[0].ids, _asked(vars(Sampler()), 8, _SEED)
        first, second = (self._tokens(ids, asked) for _ in range(2))
        if first == second:
            return None
        return Sampling.SEED_NOT_REPEATED.of(seed=_SEED, ids=ids, first=first, second=second)

    def _unpenalised(self) -> Remark | None:
        """A server that may ignore the penalties must then answer as if there were none."""
        faults, is_ignoring = [], "penalties" in self._may_ignore
        for key in _PENALTIES:
            for sampler, own, wanted in islice(self._turned_by(key), 1):
                served, plain = (
                    self._tokens(own.ids[: own.prompt], _asked(vars(asked), len(wanted), 1))
                    for asked in (sampler, Sampler(0))
                )
                is_ignoring = is_ignoring and served == plain
                if served != wanted:
                    faults.append(
                        Sampling.PENALTY_DIFFERS.of(
                            sampler=sampler.settings, probe=own.name, ids=served, expected=wanted
                        )
                    )
        return _IGNORED["penalties"] if is_ignoring else next(iter(faults), None)

    def _turned_by(self, key: Penalty) -> Iterator[tuple[Sampler, ProbeLogits, list[int]]]:
        """Yield greedy requests whose last token the penalty changes, with no near-tie so far."""
        for own, value in product(self._greedy, _PENALTIES[key]):
            sampler = Sampler(**{"temperature": 0, key: value})  # type: ignore[arg-type]
            prompt, rest = own.ids[: own.prompt], own.ids[own.prompt :]
            for step, at in enumerate(range(own.prompt - 1 - own.start, len(own.logits))):
                scores = penalised(own.logits[at], sampler, prompt, rest[:step])
                second, best = np.sort(scores)[-2:]
                if best - second <= 2 * own.slack[at] / min(sampler.repetition_penalty, 1):
                    break
                if scores.argmax() != rest[step]:
                    yield sampler, own, [*rest[:step], int(scores.argmax())]
                    break

    def _unfollowed_defaults(self, stated: Mapping[str, Any]) -> Iterator[Remark]:
        expected = sampler_of(stated)
        if expected != Sampler() and (misfit := self._misfit(expected, {})):
            yield Sampling.DEFAULTS_NOT_FOLLOWED.of(misfit=misfit)


def _first_misfit(scores: Array, sampler: Sampler, slack: float, drawn: list[int]) -> Remark | None:
    misfits = [own.misfit(drawn, FALSE_ALARMS) for own in readings(scores, sampler, slack)]
    return misfits[0] if all(misfits) else None


def _asked(settings: Mapping[str, Any], tokens: int, seed: int) -> dict[str, Any]:
    return {**settings, "max_tokens": tokens, "seed": seed, "ignore_eos": True}
