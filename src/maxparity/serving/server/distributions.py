"""The reference's logits along each probe, and the tokens that a sampler may draw from them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.special import bdtr, bdtrc, softmax

from maxparity.compare.match.sides import ReferenceDump
from maxparity.records.evidence.server import Sampling
from maxparity.records.probes import Probe
from maxparity.records.remarks import Remark
from maxparity.records.taps import LOGITS
from maxparity.serving.server.answers import TIE_MULTIPLE
from maxparity.store.dumps.sampling import WHOLE_UP_TO
from maxparity.store.dumps.tensors import Array

LEAST_SLACK = 2e-3  # float32's limit, on the farthest logit of a vocabulary
MOST_TOKENS = 255  # from which MAX's sampler for a CPU draws, if no top_k is set
QUANTILES = (0.0, 0.25, 0.5, 0.75)  # the likeliest tokens, up to each, are counted together


@dataclass(frozen=True)
class ProbeLogits:
    name: str
    ids: list[int]
    prompt: int  # how many of them
    start: int  # the first after which the logits are stored
    logits: Array  # after each from there, but the last
    slack: Array  # how far a right logit of that row may stray


def probe_logits(reference: ReferenceDump, probes: list[Probe]) -> list[ProbeLogits]:
    """Take the probes whose continuation is stored, the shortest first."""
    found = []
    for probe in sorted(probes, key=lambda probe: len(probe.ids)):
        stored = reference.tensors.rows(probe.name, LOGITS)
        if len(probe.ids) <= WHOLE_UP_TO and stored.slot.start < len(probe.prompt_ids):
            noise = np.array(reference.logit_noise(probe.name, len(stored) - 1))
            slack = np.maximum(TIE_MULTIPLE * noise, LEAST_SLACK)
            prompt, start = len(probe.prompt_ids), stored.slot.start
            found.append(ProbeLogits(probe.name, probe.ids, prompt, start, stored[:-1], slack))
    return found


@dataclass(frozen=True)
class Sampler:
    """A request's settings, under their names there. The defaults change nothing."""

    temperature: float = 1.0
    top_k: int = -1
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0

    @property
    def settings(self) -> list[str]:
        """Those that are not at their defaults, as `name=value`."""
        return [f"{k}={v:g}" for k, v in vars(self).items() if v != getattr(Sampler, k)]


def sampler_of(stated: Mapping[str, Any]) -> Sampler:
    """Read a checkpoint's generation_config.json."""
    numbers = {f.name: stated.get(f.name) for f in fields(Sampler)}
    found = Sampler(**{k: v for k, v in numbers.items() if isinstance(v, int | float)})  # type: ignore[arg-type]
    found = replace(found, top_k=found.top_k or -1)
    return replace(found, temperature=0, top_k=1) if stated.get("do_sample") is False else found


def penalised(
    logits: Array, sampler: Sampler, prompt: Sequence[int], generated: Sequence[int]
) -> Array:
    """The first penalty is transformers', and counts the prompt. The other two are OpenAI's."""
    scores, seen = logits.astype(np.float64), np.unique([*prompt, *generated])
    penalty = sampler.repetition_penalty
    scores[seen] *= np.where(scores[seen] < 0, penalty, 1 / penalty)
    counts = np.bincount(np.array(generated, int), minlength=len(scores))
    scores -= sampler.presence_penalty * (counts > 0) + sampler.frequency_penalty * counts
    return scores


class Distribution:
    """It holds for any logits within `slack` of the given ones."""

    def __init__(self, logits: Array, sampler: Sampler, slack: float, in_turn: bool = True) -> None:
        """With `in_turn`, top-p is a share of what top-k leaves, as in transformers."""
        self._in_turn = in_turn
        order = np.argsort(-logits, kind="stable")
        self._rank = order.argsort()
        temperature = sampler.temperature or 1.0
        self._scores, self._slack = logits[order] / temperature, 2 * slack / temperature
        self._chances: Array = softmax(self._scores)
        self._sampler = sampler if sampler.temperature else Sampler(top_k=1)
        self._least, self._most = self._support(-1), self._support(1)

    def misfit(self, drawn: Sequence[int], false_alarms: float) -> Remark | None:
        """Say how those draws differ from it. Right ones do so with at most that probability."""
        size = len(self._rank)
        ranks = np.array([self._rank[token] if 0 <= token < size else size for token in drawn])
        if outside := int((ranks >= self._most).sum()):
            worst = int(ranks.argmax())
            return Sampling.DRAWS_OUTSIDE.of(
                outside=outside,
                draws=len(drawn),
                allowed=self._most,
                token=int(drawn[worst]),
                rank=int(ranks[worst]) + 1,
            )
        total = self._chances.cumsum()
        for count in np.unique(total.searchsorted(total[self._most - 1] * np.array(QUANTILES)) + 1):
            low = total[min(count, self._least) - 1] / total[self._most - 1]
            high = total[count - 1] / total[self._least - 1]
            low, high = low * np.exp(-self._slack), min(high * np.exp(self._slack), 1)
            hits = int((ranks < count).sum())
            tails = bdtr(hits, len(drawn), low), bdtrc(hits - 1, len(drawn), high)
            if min(tails) < false_alarms / (2 * len(QUANTILES)):
                share = float(total[count - 1] / total[self._most - 1])
                return Sampling.DRAWS_SKEWED.of(
                    likeliest=int(count), share=share, hits=hits, draws=len(drawn)
                )
        return None

    def _support(self, side: int) -> int:
        """Count the tokens that may be allowed, or for side -1 those that surely are."""
        sampler, scores, slack = self._sampler, self._scores, side * self._slack
        kept = min(sampler.top_k, len(scores)) if sampler.top_k > 0 else len(scores)
        if sampler.top_p < 1:
            total = self._chances.cumsum()
            mass = sampler.top_p * np.exp(slack) * (total[kept - 1] if self._in_turn else 1)
            kept = min(kept, int(total.searchsorted(mass)) + 1)
        last = kept - 1 if side > 0 else kept  # a token at the edge may change places with it
        edge = scores[last] if last < len(scores) else -np.inf
        floor = scores[0] + np.log(sampler.min_p) if sampler.min_p else -np.inf
        return max(int((scores >= max(edge, floor) - slack).sum()), 1)


def readings(logits: Array, sampler: Sampler, slack: float) -> Iterator[Distribution]:
    """Yield each way in which a right sampler may read the settings, transformers' first."""
    for top_k in dict.fromkeys(
        [sampler.top_k, sampler.top_k if sampler.top_k > 0 else MOST_TOKENS]
    ):
        for in_turn in (True, False)[: 1 + (top_k > 0 and sampler.top_p < 1)]:
            yield Distribution(logits, replace(sampler, top_k=top_k), slack, in_turn)
