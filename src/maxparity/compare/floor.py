"""The pass rule: from measured noise to the error that a token may have.

docs/pass-rule.md gives the measurements behind these constants.
"""

from dataclasses import dataclass

import numpy as np

from maxparity.records.base import Arithmetic
from maxparity.store.tensors import Array


@dataclass(frozen=True)
class Rule:
    least: float  # no noise floor is lower
    multiple: float  # an error above this many floors is a fault
    quantile: float  # of the site's noise over all tokens; no token's floor is lower

    def floor(self, noise: Array) -> Array:
        """Return each token's noise floor, given one tap's noise on all probes.

        A token's measured noise is a single draw, and may be small by luck.
        """
        usable = np.where(np.isfinite(noise), noise, 0.0)
        return np.maximum(usable, max(float(np.quantile(usable, self.quantile)), self.least))

    def limit(self, floor: Array) -> Array:
        return self.multiple * floor


LOCAL_RULES: dict[Arithmetic, Rule] = {
    "float32": Rule(least=2.0**-21, multiple=16, quantile=0.95),
    "tf32": Rule(least=2.0**-11, multiple=6, quantile=0.95),
    "float16": Rule(least=2.0**-11, multiple=3, quantile=0.95),
    "bfloat16": Rule(least=2.0**-8, multiple=3, quantile=0.95),
}
# Accumulated noise is chaotic: which token amplifies it differs from one rounding to the next.
ACCUMULATED_RULES: dict[Arithmetic, Rule] = {
    name: Rule(least=rule.least, multiple=2 * rule.multiple, quantile=0.99)
    for name, rule in LOCAL_RULES.items()
}
