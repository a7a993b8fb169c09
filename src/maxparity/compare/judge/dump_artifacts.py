"""Recognises differences that come from how two folders were dumped, and not from the model."""

import re
from collections.abc import Callable

import numpy as np

from maxparity.compare.measure.metrics import relative_error
from maxparity.store.dumps.folders import EMBEDDED, LAST_LOGITS, NORMED, Tensors, token_ids

SAMPLED_ROWS = 16


def false_cliffs(
    first: Tensors, second: Tensors, differing: list[str], tolerance: float
) -> list[str]:
    def same(a: Tensors, tap: str, b: Tensors, other: str) -> bool:
        if tap not in a or other not in b:
            return False
        x, y = (next(iter(taps.values()))() for taps in (a[tap], b[other]))
        count = min(len(x), len(y), SAMPLED_ROWS)
        if x.shape[1] != y.shape[1]:
            return False
        return bool(np.median(relative_error(y[-count:], x[-count:])) <= tolerance)

    ids = token_ids(first), token_ids(second)
    if all(ids) and ids[0] != ids[1]:
        return ["The sides ran on different token ids. Dump both from one list of ids."]
    layers = [tap for tap in first if re.fullmatch(r"layer_\d+", tap)]
    found = []
    for name, a, b in (("first", first, second), ("second", second, first)):
        if _is_shifted(layers, differing, lambda tap, other, a=a, b=b: same(a, tap, b, other)):  # type: ignore[misc]
            found.append(
                f"The layers are shifted by one: layer N of the {name} folder is layer N - 1 of "
                "the other. hidden_states[0] is the embedding, so layer N is at index N + 1."
            )
    last = layers[-1] if layers else ""
    is_normed = any(same(a, last, b, NORMED) for a in (first, second) for b in (first, second))
    after_it_agrees = differing == [last] and LAST_LOGITS in first.keys() & second.keys()
    if not found and last in differing and (is_normed or after_it_agrees):
        found.append(
            f"On one side {last} holds the final norm's output, as hidden_states[-1] does. "
            "Take the last layer from a forward hook."
        )
    return found


def _is_shifted(layers: list[str], differing: list[str], same: Callable[[str, str], bool]) -> bool:
    previous = zip(layers, [EMBEDDED, *layers], strict=False)
    hits = [same(tap, before) for tap, before in previous if tap in differing]
    return len(hits) > len(layers) / 2 and sum(hits) >= max(len(hits) - 2, 1)
