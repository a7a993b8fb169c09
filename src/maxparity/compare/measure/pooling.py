"""From the states of a text's tokens, as [tokens, width], to its embedding."""

from collections.abc import Callable, Sequence

import numpy as np

from maxparity.store.dumps.tensors import Array

# By sentence-transformers' name
POOLINGS: dict[str, Callable[[Array], Array]] = {
    "mean": lambda states: states.mean(0),
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
    "max": lambda states: states.max(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean": lambda states: np.average(states, 0, np.arange(1, len(states) + 1)),
}


def pooled(states: Array, modes: Sequence[str], normalises: bool) -> Array:
    vector = np.concatenate([POOLINGS[mode](states.astype(np.float64)) for mode in modes])
    return vector / np.linalg.norm(vector) if normalises else vector
