"""The tokens that a sampler may draw from the reference's logits, and how often."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import bdtr, bdtrc, softmax

from maxparity.serving.server.sampler import Sampler
from maxparity.store.dumps.tensors import Array

MOST_TOKENS = 255  # from which MAX's sampler for a CPU draws, if no top_k is set
QUANTILES = (0.0, 0.25, 0.5, 0.75)  # the likeliest tokens, up to each, are counted together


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

    def misfit(self, drawn: Sequence[int], false_alarms: float) -> str | None:
        """Say how those draws differ from it. Right ones do so with at most that probability."""
        size = len(self._rank)
        ranks = np.array([self._rank[token] if 0 <= token < size else size for token in drawn])
        if outside := int((ranks >= self._most).sum()):
            worst = int(ranks.argmax())
            return (
                f"{outside} of {len(drawn)} tokens lie outside the {self._most} that the reference "
                f"allows, such as token {drawn[worst]}, which it ranks {ranks[worst] + 1}"
            )
        total = self._chances.cumsum()
        for count in np.unique(total.searchsorted(total[self._most - 1] * np.array(QUANTILES)) + 1):
            low = total[min(count, self._least) - 1] / total[self._most - 1]
            high = total[count - 1] / total[self._least - 1]
            low, high = low * np.exp(-self._slack), min(high * np.exp(self._slack), 1)
            hits = int((ranks < count).sum())
            tails = bdtr(hits, len(drawn), low), bdtrc(hits - 1, len(drawn), high)
            if min(tails) < false_alarms / (2 * len(QUANTILES)):
                share = total[count - 1] / total[self._most - 1]
                return (
                    f"the reference's {count} likeliest tokens should make {share:.0%} of the "
                    f"draws, and make {hits} of {len(drawn)}"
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
