"""Tries to reproduce a candidate's logits by giving the reference other experts at near-ties.

An expert is favoured by adding to its score no more than the measured noise of the scores. So
whatever is tried, each choice that the reference makes is its own or a near-tie.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from maxparity.compare.measure.sightings import Choices, RerouteResult, Sighting
from maxparity.records.base import Arithmetic
from maxparity.reference.load.hooks import while_running
from maxparity.reference.load.routing import TopKHook
from maxparity.reference.noise.arithmetic import dtype_of
from maxparity.reference.runner import ReferenceModel
from maxparity.store.dumps.tensors import Array

NEAR = 4  # scores are a near-tie within so many times their noise
RIVALS = 3  # the best experts that a token did not take, each of which is tried
MOST_ROUNDS, MOST_BUNDLES, MOST_HALVED, MOST_UNDECIDED = 64, 16, 4, 4
GAIN = 0.97  # a swap is kept if it leaves less than this share of what was to explain

TopK = tuple[str, int]  # a mixture, and which of its top-k calls: groups come before experts
Favoured = dict[TopK, Tensor]  # [tokens, width], true for those to take if they are near enough


class Swap(NamedTuple):
    gap: float  # as a share of the widest near-tie
    top_k: TopK
    token: int
    dropped: int
    added: int


@dataclass(frozen=True)
class _Pass:
    favoured: Favoured
    scores: dict[TopK, Tensor]
    taken: Favoured
    logits: dict[int, Array]  # by position


class _Favour(TopKHook):
    """Leans on each top-k of one mixture, and notes what it saw."""

    def __init__(self, site: str, tokens: int, boosts: Mapping[TopK, Tensor], into: _Pass) -> None:
        super().__init__()
        self._site, self._tokens, self._boosts, self._into = site, tokens, boosts, into
        self._calls = 0

    def choose(self, scores: Tensor, best: Tensor) -> Tensor | None:
        if scores.shape[:-1].numel() != self._tokens:
            return None
        top_k, self._calls = (self._site, self._calls), self._calls + 1
        scores = scores.reshape(self._tokens, -1).double().cpu()
        ids = (scores + self._boosts.get(top_k, 0)).topk(best.shape[-1]).indices
        self._into.scores[top_k], self._into.taken[top_k] = scores, _marked(ids, scores.shape[1])
        return ids


def _marked(ids: Tensor, width: int) -> Tensor:
    return torch.zeros(len(ids), width, dtype=torch.bool).scatter(1, ids, True)


def reroute(
    model: ReferenceModel,
    arithmetic: Arithmetic,
    ids: list[int],
    sightings: Sequence[Sighting],
    choices: Choices,
) -> list[RerouteResult]:
    """`choices` are the candidate's own on those ids, as far as they are known."""
    end = max(sighting.position for sighting in sightings) + 1
    return _Search(model, arithmetic, ids[:end], sightings).run(choices)


class _Search:
    def __init__(
        self,
        model: ReferenceModel,
        arithmetic: Arithmetic,
        ids: list[int],
        sightings: Sequence[Sighting],
    ) -> None:
        self._model, self._ids = model, ids
        # All that is seen at one position must be reproduced at once.
        self._sightings, self._open = sightings, defaultdict[int, list[Sighting]](list)
        for sighting in sightings:
            self._open[sighting.position].append(sighting)
        self._now = self._pass({}, {})
        self._near = self._measure_noise(arithmetic)

    def run(self, choices: Choices) -> list[RerouteResult]:
        self._adopt(self._now)
        if self._open and choices:
            self._take(choices)
        self._swap_own_experts(list(self._open))
        left = self._swap_earlier_experts()
        return [left.get(sighting.position, "reproduced") for sighting in self._sightings]

    def _pass(
        self, favoured: Favoured, near: Mapping[TopK, Tensor], precision: Arithmetic = "float32"
    ) -> _Pass:
        found, structure = _Pass(favoured, {}, {}, {}), self._model.structure
        boosts = {top_k: marks * near[top_k][:, None] for top_k, marks in favoured.items()}
        mixtures = [name for name, site in structure.sites.items() if site.experts]
        modes = {name: _Favour(name, len(self._ids), boosts, found) for name in mixtures}
        positions = list(self._open) or [0]
        with while_running(structure.modules, modes):
            rows = self._model.logits_at(self._ids, positions, precision)
        found.logits.update(zip(positions, rows, strict=True))
        return found

    def _measure_noise(self, arithmetic: Arithmetic) -> dict[TopK, Tensor]:
        """Return the widest near-tie of each token, from rounded runs of the reference.

        A token's own noise is that under the same experts. It also inherits a little from the
        flips of other tokens, so no token has less than the median of a run that chooses freely.
        """
        exact, near = self._now, {}
        always = {top_k: torch.full((len(self._ids),), 1e9) for top_k in exact.taken}
        runs = self._pass(exact.taken, always, arithmetic), self._pass({}, {}, arithmetic)
        for top_k, scores in exact.scores.items():
            gaps = torch.stack([(run.scores[top_k] - scores).abs() for run in runs])
            # A reference may score in float32 whatever it runs in, where a port rounds.
            gaps = gaps.maximum(scores.abs() * torch.finfo(dtype_of(arithmetic)).eps / 2)
            same, free = gaps.nan_to_num(0, 0, 0).amax(2)
            near[top_k] = NEAR * same.clamp(min=max(float(free.median()), 1e-30))
        return near

    def _residual(self, tried: _Pass, position: int) -> Array:
        return np.concatenate([s.residual(tried.logits[position]) for s in self._open[position]])

    def _misfit(self, tried: _Pass, position: int) -> float:
        length = np.linalg.norm(self._residual(tried, position))
        return float(length) if np.isfinite(length) else np.inf

    def _close(self, tried: _Pass) -> None:
        for position in [at for at in self._open if self._misfit(tried, at) <= 1]:
            del self._open[position]

    def _adopt(self, tried: _Pass) -> None:
        self._now = tried
        self._close(tried)

    def _take(self, choices: Choices) -> None:
        favoured = {}
        for (site, call), scores in self._now.scores.items():
            experts, width = self._model.structure.sites[site].experts, scores.shape[1]
            if len(choices.get(site, ())) >= len(scores) and experts % width == 0:
                ids = torch.tensor(choices[site][: len(scores)]).long().clamp(0, experts - 1)
                favoured[site, call] = _marked(ids // (experts // width), width)
        tried = self._pass(favoured, self._near)
        before, after = (sum(self._misfit(p, at) for at in self._open) for p in (self._now, tried))
        if after <= before:
            self._now = tried
        self._close(tried)

    def _swaps(self, tokens: Sequence[int]) -> list[Swap]:
        """List the near-ties of those tokens, the nearest first."""
        found, rows = [], torch.tensor(tokens, dtype=torch.long)
        for top_k, scores in self._now.scores.items():
            own, taken = scores[rows], self._now.taken[top_k][rows]
            rivals = own.masked_fill(taken, -torch.inf).topk(min(RIVALS, own.shape[1]))
            gaps = (own[:, :, None] - rivals.values[:, None]) / self._near[top_k][rows, None, None]
            for row, dropped, rival in ((gaps < 1) & taken[:, :, None]).nonzero().tolist():
                gap, added = abs(float(gaps[row, dropped, rival])), int(rivals.indices[row, rival])
                found.append(Swap(gap, top_k, tokens[row], dropped, added))
        return sorted(found)

    def _with(self, swaps: Sequence[Swap]) -> _Pass:
        favoured = {top_k: marks.clone() for top_k, marks in self._now.favoured.items()}
        for _, top_k, token, dropped, added in swaps:
            taken = self._now.taken[top_k]
            marks = favoured.setdefault(top_k, torch.zeros_like(taken))
            marks[token] = taken[token]
            marks[token, dropped], marks[token, added] = False, True
        return self._pass(favoured, self._near)

    def _gains(self, tried: _Pass, position: int) -> bool:
        return self._misfit(tried, position) < GAIN * self._misfit(self._now, position)

    def _swap_own_experts(self, positions: list[int]) -> None:
        """A token's own experts move its logits most, so one pass tries a swap for every token."""
        done: set[tuple[TopK, int, int, int]] = set()
        for _ in range(MOST_ROUNDS):
            tokens = [at for at in positions if at in self._open]
            untried = (swap for swap in self._swaps(tokens)[::-1] if swap[1:] not in done)
            swaps = list({swap.token: swap for swap in untried}.values())
            if not swaps:
                return
            done.update(swap[1:] for swap in swaps)
            tried = self._with(swaps)
            kept = [swap for swap in swaps if self._gains(tried, swap.token)]
            self._close(tried)
            if kept and self._open:
                self._adopt(tried if kept == swaps else self._with(kept))
                changed = {swap.token for swap in kept}
                done = {swap for swap in done if swap[1] not in changed}

    def _swap_earlier_experts(self) -> dict[int, RerouteResult]:
        """Return the outcome at each position that is not reproduced. One fault ends the search."""
        left: dict[int, RerouteResult] = {}
        for position in sorted(self._open):
            if position in self._open and (outcome := self._explain(position)) != "reproduced":
                left[position] = outcome
                del self._open[position]
                if outcome == "wrong" or len(left) == MOST_UNDECIDED:
                    return left | dict.fromkeys(self._open, outcome)
        return left

    def _explain(self, position: int) -> RerouteResult:
        """Earlier tokens act through attention. Their swaps are tried in bundles, then halved."""
        for _ in range(MOST_ROUNDS):
            if position not in self._open:
                return "reproduced"
            if (misfit := self._misfit(self._now, position)) == np.inf:
                return "wrong"
            swaps = list({s[1:3]: s for s in self._swaps(range(position))[::-1]}.values())
            swaps.sort()
            size = max(-(-len(swaps) // MOST_BUNDLES), 1)
            bundles = [swaps[at : at + size] for at in range(0, len(swaps), size)]
            moves = [self._move(bundle, position) for bundle in bundles]
            if misfit > 1 + 2 * np.linalg.norm(moves):
                return "wrong"
            best = np.argsort(np.array(moves) @ self._residual(self._now, position))[::-1]
            tried = (self._with(self._narrowed(bundles[at], position)) for at in best[:MOST_HALVED])
            if not (better := next((own for own in tried if self._gains(own, position)), None)):
                break
            self._adopt(better)
            self._swap_own_experts([position])
        return "undecided" if position in self._open else "reproduced"

    def _narrowed(self, bundle: list[Swap], position: int) -> list[Swap]:
        """Keep the one swap that moves the logits most in the right direction."""
        residual = self._residual(self._now, position)
        while len(bundle) > 1:
            halves = bundle[: len(bundle) // 2], bundle[len(bundle) // 2 :]
            bundle = max(halves, key=lambda half: self._move(half, position) @ residual)
        return bundle

    def _move(self, swaps: Sequence[Swap], position: int) -> Array:
        """Return the part of the residual that those swaps take away."""
        before, after = (self._residual(p, position) for p in (self._now, self._with(swaps)))
        move: Array = before - after
        return move
