"""The reference's dump and the candidate's, aligned."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from maxparity.compare.accumulated import Pairs
from maxparity.compare.align import CandidateRows, align
from maxparity.compare.floor import ACCUMULATED_RULES
from maxparity.records.base import Arithmetic
from maxparity.records.sites import Point, Site
from maxparity.store.layout import NOISE, SITES, TENSORS
from maxparity.store.tables import read_records
from maxparity.store.tensors import Array, Dump


class ReferenceDump:
    def __init__(self, folder: Path, arithmetic: Arithmetic) -> None:
        self.tensors = Dump(folder / TENSORS)
        self.sites = {site.name: site for site in read_records(folder / SITES, Site)}
        self._noise = Dump(folder / NOISE)
        self._rule = ACCUMULATED_RULES[arithmetic]

    def limiter(self, tap: str, pairs: Pairs) -> Callable[[Array], Array]:
        """Return what gives, for the errors of those rows, the accumulated error each may have."""
        noise = {probe: self._noise.read(probe, tap)[:, 0] for probe in self.tensors.probes}
        own = [noise[probe][start : start + len(rows)] for probe, (start, rows, _) in pairs.items()]
        population = np.concatenate(list(noise.values()))
        return lambda error: self._rule.limit(error, np.concatenate(own), population)


class Sides:
    def __init__(self, reference: Path, candidate: Path, arithmetic: Arithmetic) -> None:
        self.arithmetic: Arithmetic = arithmetic
        self.reference = ReferenceDump(reference, arithmetic)
        self.candidate = CandidateRows(Dump(candidate / TENSORS))
        self.alignment = align(self.reference.tensors, self.reference.sites, self.candidate.dump)

    def pairs(self, point: Point) -> Pairs:
        pairs = {}
        for probe in self.reference.tensors.probes:
            actual = self.candidate.read(probe, point)
            if actual is not None:
                expected = self.reference.tensors.read(probe, point.tap)
                pairs[probe] = len(expected) - len(actual), actual, expected[-len(actual) :]
        return pairs
