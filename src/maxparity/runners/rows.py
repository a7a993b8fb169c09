"""Turns the values of one execution into [tokens, width] tensors."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from maxparity.records.taps import Tap
from maxparity.store.tensors import Array

Values = list[tuple[Tap, Array]]


def token_rows(values: Iterable[tuple[Tap, Array]], tokens: int) -> Iterator[tuple[Tap, Array]]:
    """Yield each tap's rows for one whole prompt, numbering the calls of each module.

    A head often runs twice, on the last token and on all of them: the full call is kept.
    """
    full: dict[Tap, list[Array]] = defaultdict(list)
    last: dict[Tap, Array] = {}
    order: dict[Tap, None] = {}
    for tap, value in values:
        value = _unbatched(value, tokens)
        if value.ndim == 0 or value.size == 0:
            continue
        if len(value) % tokens == 0:  # a multiple when heads are folded into the rows
            full[tap].append(value.reshape(tokens, -1))
        elif len(value) == 1:
            last[tap] = value.reshape(1, -1)
        order[tap] = None
    for tap in order:
        for step, rows in enumerate(full[tap], start=1):
            yield tap._replace(step=step), rows
        if not full[tap] and tap in last:
            yield tap, last[tap]


def batch_rows(values: Iterable[tuple[Tap, Array]], tokens: int) -> Iterable[tuple[Tap, Array]]:
    """Give each tap's rows for a batch: those of the module's longest call."""
    found: dict[Tap, Array] = {}
    for tap, value in values:
        value = _unbatched(value, tokens)
        if value.ndim and len(value) > len(found.get(tap, ())):
            found[tap] = value.reshape(len(value), -1)
    return found.items()


def _unbatched(value: Array, tokens: int) -> Array:
    return value[0] if value.ndim > 2 and value.shape[:2] == (1, tokens) else value


def gather_shards(values: Values) -> Values:
    """Make one value of each call's shards: a replica, their sum, or their columns side by side."""
    counts: Counter[tuple[Tap, int]] = Counter()
    calls: dict[tuple[Tap, int], list[Array]] = defaultdict(list)
    for tap, value in values:
        whole = Tap(tap.site, tap.role)
        calls[whole, counts[whole, tap.shard]].append(value)
        counts[whole, tap.shard] += 1
    gathered = []
    for (tap, call), parts in calls.items():
        parts = [part for part in parts if part.size] or parts[:1]  # idle replicas have no rows
        inputs = calls.get((tap._replace(role="in"), call), []) if tap.role == "out" else []
        value = parts[0]
        if tap.role != "ids" and _differ(parts) and len({part.shape[:-1] for part in parts}) == 1:
            # Split along its inner width, a module gives partial sums for an allreduce.
            is_partial = bool(inputs) and len({part.shape for part in parts}) == 1
            is_partial = is_partial and (_differ(inputs) or inputs[0].shape == value.shape)
            value = np.sum(parts, axis=0) if is_partial else np.concatenate(parts, axis=-1)
        gathered.append((tap, value))
    return gathered


def _differ(parts: list[Array]) -> bool:
    return any(not np.array_equal(parts[0], part, equal_nan=True) for part in parts[1:])
