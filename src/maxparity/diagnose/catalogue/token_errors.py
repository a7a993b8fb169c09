"""A replay's error at every token, and the hypothesis that two such replays make."""

import math
from dataclasses import dataclass

import numpy as np

from maxparity.compare.measure.figures import Figures
from maxparity.records.evidence.catalogue import Reproduction
from maxparity.records.evidence.hypothesis import Claim, Hypothesis, Proof, Search
from maxparity.records.verdict import Figure
from maxparity.store.dumps.tensors import Array


def fit_rows(count: int, probe_index: int = 0) -> Array:
    """Take every other pair of tokens: a fault of odd positions then shows in both halves."""
    return np.equal((np.arange(count) // 2 + probe_index) % 2, 0)


@dataclass(frozen=True)
class TokenErrors:
    error: Array
    limit: Array
    held_out: Array  # the tokens that no fit sees

    @property
    def in_limits(self) -> Array:
        return self.error / self.limit

    @property
    def failing(self) -> Array:
        return self.error > self.limit

    @property
    def passes(self) -> bool:
        return not self.failing.any()


def measured_hypothesis(
    tap: str, site: str, claim: Claim, before: TokenErrors, after: TokenErrors, was_fit: bool
) -> Hypothesis:
    """Weigh a replay with the mistake, `after`, against the same replay without it."""
    is_held_out = bool(after.held_out.any()) if was_fit else None
    judged = after.held_out if is_held_out else np.ones_like(after.held_out)
    failed = before.failing & judged
    reduction = math.inf
    if failed.any() and (left := np.median(after.error[failed])):
        reduction = np.median(before.error[failed]) / left
    reproduction = Reproduction(
        before=before.error[judged].max(),
        after=after.error[judged].max(),
        tokens=int(judged.sum()),
        is_held_out=bool(is_held_out),
    )
    return Hypothesis(
        tap=tap,
        sites=[site],
        search=Search.CATALOGUE,
        claim=claim.model_copy(update={"reproduction": reproduction}),
        proof=Proof(
            excess=before.in_limits[judged].max(),
            left=after.in_limits.max(),
            typical_left=np.median(after.in_limits),
            reduction=reduction,
            is_held_out=is_held_out,
        ),
        clearness=reproduction.before,
    )


def figures_of(
    figures: Figures, site: str, candidate: Array, before: Array, after: Array
) -> list[Figure]:
    """Take one token's row from the candidate, and from the replays without and with a mistake."""
    return [
        figures.add(f"error at {site} without the cause", candidate, before),
        figures.add(f"error at {site} with it", candidate, after),
    ]
