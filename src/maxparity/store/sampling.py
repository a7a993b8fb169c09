"""Which rows of a probe are stored.

Where only the last rows of a sublayer are kept, the candidate still keeps every row around each
block and each token mixer. A replay then judges the other tokens a block at a time.
"""

from collections.abc import Collection

from maxparity.records.naming import depth_in_block, is_block
from maxparity.records.probes import Probe
from maxparity.records.sites import module_of
from maxparity.records.taps import LOGITS
from maxparity.store.tensors import Array, DumpWriter

WHOLE_UP_TO = 512  # tokens
SAMPLE = 256  # the last rows, where a fault that grows with position is largest
BRIEF_SAMPLE = 16


def sample_size(probe: Probe) -> int:
    tokens = len(probe.ids)
    wanted = BRIEF_SAMPLE if probe.is_brief else tokens if tokens <= WHOLE_UP_TO else SAMPLE
    return min(max(wanted, len(probe.continuation) + 1), tokens)


def add_last(
    writer: DumpWriter, name: str, probe: Probe, tap: str, rows: Array, count: int
) -> None:
    rows = rows[-count:] if rows.dtype.kind == "f" else rows
    writer.add(name, tap, rows, len(probe.ids) - len(rows))


class CandidateSampler:
    def __init__(self, writer: DumpWriter, mixers: Collection[str]) -> None:
        self._writer, self._mixers = writer, mixers
        self._twins: set[str] = set()  # taps that hold the value of one that is kept whole
        self._inner: set[str] = set()

    def add(self, name: str, probe: Probe, tap: str, rows: Array) -> None:
        count = sample_size(probe)
        if tap in self._twins or (not self._twins and self._is_needed_whole(tap)):
            count = len(rows)
        elif probe.is_brief and tap in self._inner:
            count = 1
        add_last(self._writer, name, probe, tap, rows, count)

    def learn_from(self, probe: str) -> None:
        """Sort the taps by what a stored probe shows of their values."""
        slots = {slot.tap: slot for slot in self._writer.slots if slot.probe == probe}
        whole = {s.sha256 for tap, s in slots.items() if self._is_needed_whole(tap)}
        whole.discard(slots[LOGITS].sha256)
        self._twins = {tap for tap, slot in slots.items() if slot.sha256 in whole}
        widths = {slot.width for tap, slot in slots.items() if is_block(module_of(tap))}
        self._inner = {
            tap
            for tap, slot in slots.items()
            if widths and slot.width not in widths and depth_in_block(module_of(tap)) > 1
        }

    def _is_needed_whole(self, tap: str) -> bool:
        return module_of(tap) in self._mixers or is_block(module_of(tap))
