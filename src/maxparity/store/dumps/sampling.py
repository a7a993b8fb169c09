"""Which rows of a probe are stored.

Where only the last rows of a tap are kept, the candidate keeps a few random projections of each
other row, from which a replay tells that row's error. It keeps every row around each block and each
token mixer, so that no error is carried from one token to another.
"""

from collections.abc import Collection
from functools import cache

import numpy as np

from maxparity.records.probes import Probe
from maxparity.records.sites import depth_in_block, is_block, module_of
from maxparity.records.taps import LOGITS
from maxparity.store.dumps.tensors import ASIDE, Array, DumpWriter

WHOLE_UP_TO = 512  # tokens
SAMPLE = 256  # the last rows, where a fault that grows with position is largest
BRIEF_SAMPLE = 16
PROJECTIONS = 32  # they give the length of a difference to about an eighth


def sample_size(probe: Probe) -> int:
    tokens = len(probe.ids)
    wanted = BRIEF_SAMPLE if probe.is_brief else tokens if tokens <= WHOLE_UP_TO else SAMPLE
    return min(max(wanted, len(probe.continuation) + 1), tokens)


def add_last(
    writer: DumpWriter, name: str, probe: Probe, tap: str, rows: Array, count: int
) -> None:
    rows = rows[-count:] if rows.dtype.kind == "f" else rows
    writer.add(name, tap, rows, len(probe.ids) - len(rows))


@cache
def directions(size: int, count: int) -> Array:
    # RandomState's stream is frozen, so both sides draw the same whatever their NumPy.
    return np.random.RandomState(size).standard_normal((size, count)).astype(np.float32)


def projected(rows: Array) -> Array:
    """Return [tokens, PROJECTIONS], in which each row keeps its length on average."""
    with np.errstate(invalid="ignore", over="ignore"):
        found: Array = rows @ directions(rows.shape[1], PROJECTIONS) / PROJECTIONS**0.5
    return found


def projections_of(probe: str) -> str:
    """Name the place in a dump for the rows of that probe that are not kept."""
    return f"{ASIDE}{probe} projected"


class CandidateSampler:
    def __init__(
        self,
        writer: DumpWriter,
        mixers: Collection[str],
        vocabulary: int = 0,
        whole: Collection[str] = (),
    ) -> None:
        """Without `vocabulary`, nothing is projected. Every row is kept of the taps in `whole`."""
        self._writer, self._mixers = writer, mixers
        self._vocabulary, self._whole = vocabulary, whole
        self._twins: set[str] = set()  # taps that hold the value of one that is kept whole
        self._inner: set[str] = set()

    def add(self, name: str, probe: Probe, tap: str, rows: Array) -> None:
        count = sample_size(probe)
        if (
            tap in self._twins
            or tap in self._whole
            or (not self._twins and self._is_needed_whole(tap))
        ):
            count = len(rows)
        elif probe.is_brief and tap in self._inner:
            count = 1
        add_last(self._writer, name, probe, tap, rows, count)
        if self._vocabulary and len(rows) > count and rows.dtype.kind == "f":
            start = len(probe.ids) - len(rows)
            self._writer.add(projections_of(name), tap, self._projected(rows[:-count]), start)

    def _projected(self, rows: Array) -> Array:
        """Any tap that is wider than the vocabulary may be padded logits, so it gets both."""
        if rows.shape[1] <= self._vocabulary:
            return projected(rows)
        return np.hstack([projected(rows[:, : self._vocabulary]), projected(rows)])

    def learn_from(self, probe: str) -> None:
        """Sort the taps by what a stored probe shows of their values."""
        slots = {slot.tap: slot for slot in self._writer.slots if slot.probe == probe}
        whole = {s.sha256 for tap, s in slots.items() if self._is_needed_whole(tap)}
        whole.discard(slots[LOGITS].sha256)
        whole |= {slot.sha256 for tap, slot in slots.items() if tap in self._whole}
        self._twins = {tap for tap, slot in slots.items() if slot.sha256 in whole}
        widths = {slot.width for tap, slot in slots.items() if is_block(module_of(tap))}
        self._inner = {
            tap
            for tap, slot in slots.items()
            if widths and slot.width not in widths and depth_in_block(module_of(tap)) > 1
        }

    def _is_needed_whole(self, tap: str) -> bool:
        return module_of(tap) in self._mixers or is_block(module_of(tap))
