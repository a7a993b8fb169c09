"""The pass rule: from measured noise to the error that a token may have.

docs/pass-rule.md gives the measurements behind these constants.
"""

from dataclasses import dataclass, replace

import numpy as np

from maxparity.records.base import Arithmetic
from maxparity.store.dumps.tensors import Array


@dataclass(frozen=True)
class Rule:
    least: float  # no noise floor is lower
    multiple: float  # an error above this many floors is a fault
    ceiling: float  # an error above this is no agreement, however noisy the site is

    def floor(self, error: Array, noise: Array, population: Array | None = None) -> Array:
        """Return each token's noise floor: its own noise, or the noise of the same rank.

        A token's noise is one draw, and another rounding makes other tokens the noisy ones. So the
        largest error is held to the largest noise of `population`, by default these tokens', and
        the median error to the median noise.
        """
        ranked = np.sort(_usable(noise if population is None else population))
        rank = np.argsort(np.argsort(error, kind="stable")) + 1
        same_rank = ranked[-(-rank * len(ranked) // len(error)) - 1]
        floor: Array = np.maximum(np.maximum(_usable(noise), same_rank), self.least)
        return floor

    def limit(self, error: Array, noise: Array, population: Array | None = None) -> Array:
        return self.multiple * self.floor(error, noise, population)


def _usable(noise: Array) -> Array:
    """Where the reference itself overflows, its noise must not excuse everything."""
    return np.where(np.isfinite(noise), noise, 0.0).astype(np.float64)


LOCAL_RULES: dict[Arithmetic, Rule] = {
    "float32": Rule(least=2.0**-20, multiple=16, ceiling=0.01),
    "tf32": Rule(least=2.0**-11, multiple=6, ceiling=0.1),
    "float16": Rule(least=2.0**-11, multiple=3, ceiling=0.1),
    "bfloat16": Rule(least=2.0**-8, multiple=3, ceiling=0.25),
}
# Activations of four bits leave about 0.16 of noise at a sublayer, and more on single tokens.
FLOAT4_RULE = replace(LOCAL_RULES["bfloat16"], ceiling=0.5)
# Accumulated noise is amplified chaotically, so it varies more from one rounding to the next.
ACCUMULATED_RULES: dict[Arithmetic, Rule] = {
    name: replace(rule, multiple=2 * rule.multiple) for name, rule in LOCAL_RULES.items()
}
