"""Two numbers for each expert, the same however a port lays its weights out."""

import re
from pathlib import Path

import numpy as np

from maxparity.store.tensors import Array, Dump, DumpWriter

_SUMS = "expert sums"
_EXPERTS = re.compile(r"(.*\bexperts)\.(?:(\d+)\.)?")


def add_sums(writer: DumpWriter, name: str, weight: Array) -> None:
    """Store the sum and the sum of squares of one expert's weight, or of each in a stack."""
    if found := _EXPERTS.match(name):
        rows = weight.reshape(1 if found[2] else len(weight), -1)
        squares = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
        sums = np.stack([rows.sum(axis=1, dtype=np.float64), squares], axis=1)
        writer.add(_SUMS, name, sums, start=int(found[2] or 0))


def read_sums(folder: Path, experts: int) -> dict[str, Array]:
    """Return, for each holder of that many experts, their sums and norms as [experts, 2]."""
    dump, totals = Dump(folder), dict[str, Array]()
    for name in dump.taps(_SUMS):
        slot, found = dump.slot(_SUMS, name), _EXPERTS.match(name)
        if found and (slot.start < experts if found[2] else slot.rows == experts):
            total = totals.setdefault(found[1], np.zeros((experts, 2)))
            total[slot.start : slot.start + slot.rows] += dump.read(_SUMS, name)
    return {holder: np.stack([t[:, 0], np.sqrt(t[:, 1])], axis=1) for holder, t in totals.items()}
