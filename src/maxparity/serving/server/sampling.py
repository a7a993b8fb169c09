"""Checks a server's sampler against the reference's logits."""

from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

import numpy as np
from scipy.special import entr, softmax

from maxparity.records.serving import Exchange, Mismatch, Served, Subcheck
from maxparity.serving.server.distributions import MOST_TOKENS, penalised, readings
from maxparity.serving.server.harness import RETRIES, is_refusal, unreached
from maxparity.serving.server.rows import ProbeRows
from maxparity.serving.server.sampler import Sampler, sampler_of
from maxparity.store.dumps.tensors import Array

Complete = Callable[[list[int], Mapping[str, Any]], Exchange]  # takes ids, and a request's settings

TITLE = "max serve, sampling"
DRAWS = (64, 256)  # after one prompt, and if those do not fit, after another
FALSE_ALARMS = 1e-3 / 5  # of a round, for each of five settings at most
SHORT, AT_ONCE = 4, 8  # tokens of a prompt, and requests
_TEMPERATURES = (0.1, 0.2, 0.35, 0.5, 0.7, 1.5, 2.0)
_PENALTIES = {
    "repetition_penalty": (1.5, 2.0, 0.5, 0.1),
    "presence_penalty": (2.0, -2.0),
    "frequency_penalty": (2.0, -2.0),
}
_IGNORED = {
    "penalties": "MAX ignores them unless it is served with --enable-penalties. To check them, "
    "set max_args={enable_penalties: true}.",
    "min_p": "MAX's sampler for a CPU ignores it, so do not rely on it there.",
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
        rows: list[ProbeRows],
        may_ignore: set[str],
        rerouted: Collection[str] = (),
    ) -> None:
        """The server is known to ignore some settings, and to take other experts on some probes."""
        self._complete, self._rows = complete, rows
        self._may_ignore = may_ignore
        self._greedy = [own for own in rows if own.name not in rerouted]
        starts = {
            tuple(own.ids[: at + 1]): _Start(own.ids[: at + 1], own.logits[at], own.slack[at])
            for own in rows
            if not own.start
            for at in range(min(SHORT, len(own.logits)))
        }
        # The flatter a distribution is, the more a setting changes it.
        self._starts = sorted(starts.values(), key=lambda s: -entr(softmax(s.logits)).sum())[:2]

    def run(self, stated: Mapping[str, Any]) -> Served:
        """`stated` is the checkpoint's generation_config.json."""
        # The request is greedy, so that a sampler's error is not taken for a refusal of ids.
        first = self._complete(self._starts[0].ids, _asked(vars(Sampler(0)), 1, 1))
        if is_refusal(first):
            reason = f"The server takes no prompt of token ids: {first.error}"
            return unreached(TITLE, f"{reason} Let the port's tokenizer take them.")
        try:
            return self._judged(stated)
        except _RequestError as error:
            return self._failed(error)

    def _tokens(self, ids: list[int], asked: Mapping[str, Any]) -> list[int]:
        answer = self._complete(ids, asked)
        if answer.error or not answer.token_ids:
            raise _RequestError(ids, asked, answer)
        return answer.token_ids

    def _failed(self, error: _RequestError) -> Served:
        again = (self._complete(error.ids, error.asked) for _ in range(RETRIES))
        reason = error.answer.error or "no token came"
        mismatch = Mismatch(
            cause="request_failed",
            detail=f"With {dict(error.asked)}, a request for the ids {error.ids} failed: {reason}",
            probe=self._rows[0].name,
            mode="sampled",
            repeats=any(answer.error or not answer.token_ids for answer in again),
        )
        failed = Subcheck(name=TITLE, state="failed", detail=mismatch.detail)
        return Served(subchecks=[failed], mismatches=[mismatch], notes=[])

    def _judged(self, stated: Mapping[str, Any]) -> Served:
        samplers = self._samplers()
        found = {name: self._misfit(sampler) for name, sampler in samplers.items()}
        found |= {"seed": self._unrepeated(), "penalties": self._unpenalised()}
        if found["min_p"] not in (None, _IGNORED["min_p"]):  # it may be the temperature's fault
            found["min_p"] = self._misfit(replace(samplers["min_p"], min_p=0)) or found["min_p"]
        ignored = [name for name, reason in _IGNORED.items() if found[name] == reason]
        faults = [text for name, text in found.items() if text and name not in ignored]
        passed = (
            f"{', '.join(name for name in found if name not in ignored)}: the tokens are the "
            "reference's, and so are their frequencies."
        )
        detail = " ".join(faults) or passed
        own = Subcheck(name=TITLE, state="failed" if faults else "passed", detail=detail)
        gaps = [
            Subcheck(name=f"sampling with {n}", state="not run", detail=_IGNORED[n])
            for n in ignored
        ]
        probe = self._rows[0].name
        mismatch = Mismatch(cause="sampling", detail=own.detail, probe=probe, mode="sampled")
        notes = list(self._unhonoured(stated))
        served = Served(subchecks=[own, *gaps], mismatches=[mismatch] * bool(faults), notes=notes)
        for key in _PENALTIES if "penalties" not in self._may_ignore else ():
            if not any(self._turned_by(key)):
                reason = f"{key} changes no probe's answer. Add a prompt that repeats itself."
                served += unreached(f"sampling with {key}", reason)
        return served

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

    def _misfit(self, expected: Sampler, asked: Mapping[str, Any] | None = None) -> str | None:
        """Only a misfit after two prompts counts, which squares the chance of a false alarm."""
        detail = None
        for number, (start, count) in enumerate(zip(self._starts, DRAWS, strict=False)):
            seeds = range(1000 * number + 1, 1000 * number + 1 + count)
            sent = [_asked(vars(expected) if asked is None else asked, 1, seed) for seed in seeds]
            with ThreadPoolExecutor(AT_ONCE) as pool:
                drawn = [tokens[0] for tokens in pool.map(self._tokens, [start.ids] * count, sent)]
            scores = penalised(start.logits, expected, start.ids, [])
            if (misfit := _first_misfit(scores, expected, start.slack, drawn)) is None:
                return None
            is_excusable = expected.min_p and "min_p" in self._may_ignore and asked is None
            unfiltered = replace(expected, min_p=0)
            if is_excusable and not _first_misfit(scores, unfiltered, start.slack, drawn):
                return _IGNORED["min_p"]
            detail = f"With {expected}, after the ids {start.ids}, {misfit}."
        return detail

    def _unrepeated(self) -> str | None:
        ids, asked = self._starts[0].ids, _asked(vars(Sampler()), 8, 7)
        first, second = (self._tokens(ids, asked) for _ in range(2))
        detail = f"With seed=7, the ids {ids} were continued as {first}, and then as {second}."
        return detail if first != second else None

    def _unpenalised(self) -> str | None:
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
                        f"With {sampler}, probe {own.name} is continued as {served}, and by the "
                        f"reference as {wanted}."
                    )
        return _IGNORED["penalties"] if is_ignoring else next(iter(faults), None)

    def _turned_by(self, key: str) -> Iterator[tuple[Sampler, ProbeRows, list[int]]]:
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

    def _unhonoured(self, stated: Mapping[str, Any]) -> Iterator[str]:
        expected = sampler_of(stated)
        if expected != Sampler() and (misfit := self._misfit(expected, {})):
            yield f"A request with no settings does not follow generation_config.json. {misfit}"


def _first_misfit(scores: Array, sampler: Sampler, slack: float, drawn: list[int]) -> str | None:
    misfits = [own.misfit(drawn, FALSE_ALARMS) for own in readings(scores, sampler, slack)]
    return misfits[0] if all(misfits) else None


def _asked(settings: Mapping[str, Any], tokens: int, seed: int) -> dict[str, Any]:
    return {**settings, "max_tokens": tokens, "seed": seed, "ignore_eos": True}
