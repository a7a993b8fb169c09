"""Turns the values of one execution into [tokens, width] tensors."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from maxparity.records.sites import FUSED
from maxparity.records.taps import Tap
from maxparity.store.dumps.tensors import Array

ALIKE = 0.02  # the relative difference up to which two devices hold replicas

Values = list[tuple[Tap, Array]]


def token_rows(
    values: Iterable[tuple[Tap, Array]], tokens: int, at_end: int = 0
) -> Iterator[tuple[Tap, Array]]:
    """Yield each tap's rows for one whole prompt, numbering the calls of each module.

    A head often runs twice, on the last token and on all of them or those `at_end`. The longer
    call is kept.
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
        elif len(value) in (1, at_end) and len(value) >= len(last.get(tap, ())):
            last[tap] = value.reshape(len(value), -1)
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


def padded_rows(
    values: Iterable[tuple[Tap, Array]], lengths: list[int]
) -> Iterator[tuple[Tap, Array]]:
    """Leave out the padding of each tap that is [texts, longest, width]."""
    is_real = np.arange(max(lengths)) < np.array(lengths)[:, None]
    for tap, value in values:
        rows = value[is_real] if value.shape[:2] == is_real.shape else value
        if rows.ndim and len(rows) == sum(lengths):
            yield tap, rows.reshape(len(rows), -1)


def _unbatched(value: Array, tokens: int) -> Array:
    return value[0] if value.ndim > 2 and value.shape[:2] == (1, tokens) else value


def gather_shards(values: Values) -> Values:
    """Make one value of each call's shards."""
    counts: Counter[tuple[Tap, int]] = Counter()
    calls: dict[tuple[Tap, int], dict[str, list[Array]]] = defaultdict(lambda: defaultdict(list))
    for tap, value in values:
        whole = Tap(tap.site, tap.role)
        calls[whole, counts[whole, tap.shard]][tap.rows].append(value)
        counts[whole, tap.shard] += 1
    gathered = []
    for (tap, call), groups in calls.items():
        inputs = calls.get((tap._replace(role="in"), call), {}) if tap.role == "out" else {}
        parts = [_of_same_tokens(tap, own, inputs.get(rows, [])) for rows, own in groups.items()]
        if (found := [part for part in parts if part is not None]) and len(found) == len(parts):
            is_split = len({part.shape[1:] for part in found}) == 1 < len(found)
            gathered.append((tap, np.concatenate(found) if is_split else found[0]))
    return gathered


def _of_same_tokens(tap: Tap, parts: list[Array], inputs: list[Array]) -> Array | None:
    """Return a replica, the shards' sum, or their columns side by side."""
    is_alone = len(parts) == 1 or len({part.shape[:-1] for part in parts}) > 1
    if tap.role == "ids" or is_alone or not _differ(parts):
        return parts[0]
    # Split along its inner width, a module gives partial sums for an allreduce.
    is_partial = bool(inputs) and len({part.shape for part in parts}) == 1
    if is_partial and (_differ(inputs) or inputs[0].shape == parts[0].shape):
        return np.asarray(np.sum(parts, axis=0))
    # Each shard of a fused projection has a part of every projection, and its widths are not known.
    return None if tap.site.rpartition(".")[2] in FUSED else np.concatenate(parts, axis=-1)


def _differ(parts: list[Array]) -> bool:
    """Devices may round one value differently. Shards are nothing like each other."""
    first, *others = (
        np.nan_to_num(part, nan=0, posinf=0, neginf=0).astype(float) for part in parts
    )
    return any(
        part.shape != first.shape or np.linalg.norm(part - first) > ALIKE * np.linalg.norm(first)
        for part in others
    )
