"""From the states of a text's tokens, as [tokens, width], to its embedding."""

from collections.abc import Callable, Sequence

import numpy as np

from maxparity.store.dumps.tensors import Array

# By sentence-transformers' name: what it takes, and how.
POOLINGS: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "mean": ("the mean of the tokens", lambda states: states.mean(0)),
    "cls": ("the first token", lambda states: states[0]),
    "lasttoken": ("the last token", lambda states: states[-1]),
    "max": ("the largest value of each column", lambda states: states.max(0)),
    "mean_sqrt_len_tokens": (
        "the sum of the tokens over the root of their number",
        lambda states: states.sum(0) / len(states) ** 0.5,
    ),
    "weightedmean": (
        "the mean of the tokens, weighted by position",
        lambda states: np.average(states, 0, np.arange(1, len(states) + 1)),
    ),
}


def pooled(states: Array, modes: Sequence[str], normalises: bool) -> Array:
    vector = np.concatenate([POOLINGS[mode][1](states.astype(np.float64)) for mode in modes])
    return vector / np.linalg.norm(vector) if normalises else vector


def in_words(modes: Sequence[str]) -> str:
    return " beside ".join(POOLINGS[mode][0] for mode in modes)
