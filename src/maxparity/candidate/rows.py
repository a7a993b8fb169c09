"""Turns the values of one execution into named [tokens, width] tensors."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from maxparity.store.tensors import Array


def token_rows(
    values: Iterable[tuple[str, Array]], tokens: int
) -> Iterator[tuple[str, Array, int]]:
    """Yield each tap's name, rows and first position.

    A head often runs twice, on the last token and on all of them: the full call is kept.
    Further full calls of one module are named `<module>#2` and so on.
    """
    full: dict[str, list[Array]] = defaultdict(list)
    last: dict[str, Array] = {}
    order: dict[str, None] = {}
    for tap, value in values:
        if value.ndim > 2 and value.shape[:2] == (1, tokens):
            value = value[0]  # a batch axis
        if value.ndim == 0 or value.size == 0:
            continue
        if len(value) % tokens == 0:  # a multiple when heads are folded into the rows
            full[tap].append(value.reshape(tokens, -1))
        elif len(value) == 1:
            last[tap] = value.reshape(1, -1)
        order[tap] = None
    for tap in order:
        module, end = tap.rsplit(":", 1)
        for call, rows in enumerate(full[tap], start=1):
            yield (tap if call == 1 else f"{module}#{call}:{end}"), rows, 0
        if not full[tap] and tap in last:
            yield tap, last[tap], tokens - 1


def gather_shards(values: list[tuple[str, int, Array]]) -> list[tuple[str, Array]]:
    """Make one value of each call's shards: a replica, their sum, or their columns side by side."""
    counts: Counter[tuple[str, int]] = Counter()
    calls: dict[tuple[str, int], list[Array]] = defaultdict(list)
    for tap, shard, value in values:
        calls[tap, counts[tap, shard]].append(value)
        counts[tap, shard] += 1
    gathered = []
    for (tap, call), parts in calls.items():
        parts = [part for part in parts if part.size] or parts[:1]  # idle replicas have no rows
        inputs = calls.get((tap.removesuffix(":out") + ":in", call), [])
        whole = parts[0]
        if _differ(parts) and len({part.shape[:-1] for part in parts}) == 1:
            # Split along its inner width, a module gives partial sums for an allreduce.
            is_partial = bool(inputs) and len({part.shape for part in parts}) == 1
            is_partial = is_partial and (_differ(inputs) or inputs[0].shape == whole.shape)
            whole = np.sum(parts, axis=0) if is_partial else np.concatenate(parts, axis=-1)
        gathered.append((tap, whole))
    return gathered


def _differ(parts: list[Array]) -> bool:
    return any(not np.array_equal(parts[0], part, equal_nan=True) for part in parts[1:])
