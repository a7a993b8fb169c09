"""What is seen of a candidate's logits at one position: the row, its best token or one logprob.

In 16 bits a mixture may take another expert at a near-tie, which moves a token's logits far. So a
sighting that is off is put to the reference, which tries to reproduce it under such choices.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from maxparity.store.dumps.tensors import Array


@dataclass(frozen=True)
class SeenRow:
    position: int
    values: Array
    limit: float
    columns: slice = field(default_factory=lambda: slice(None))  # of the vocabulary

    def residual(self, logits: Array) -> Array:
        """Return what is left to explain, given the reference's row. A length of 1 is the limit."""
        own = logits[self.columns].astype(np.float64)
        scaled: Array = (self.values - own) / (np.linalg.norm(own) * self.limit)
        return scaled


@dataclass(frozen=True)
class SeenToken:
    position: int
    token: int
    slack: float

    def residual(self, logits: Array) -> Array:
        behind = logits.max() - logits[self.token] if self.token < len(logits) else np.inf
        return np.array([behind / self.slack])


@dataclass(frozen=True)
class SeenLogprob:
    position: int
    token: int
    logprob: float
    slack: float

    def residual(self, logits: Array) -> Array:
        own = logits[self.token] - np.logaddexp.reduce(logits.astype(np.float64))
        return np.array([(self.logprob - own) / self.slack])


Sighting = SeenRow | SeenToken | SeenLogprob
# `undecided`: no choice that was tried reproduces it, and near-ties can move it that far.
RerouteResult = Literal["reproduced", "undecided", "wrong"]
Choices = Mapping[str, Array]  # the experts that each mixture took, as [tokens, k]
# Takes a probe's name, its ids and sightings along them, and gives an outcome for each.
Reroute = Callable[[str, list[int], Sequence[Sighting]], list[RerouteResult]]
