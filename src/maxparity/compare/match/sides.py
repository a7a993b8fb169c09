"""The reference's dump and the candidate's, aligned."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from maxparity.compare.match.align import CandidateRows, align
from maxparity.compare.match.identify import identify
from maxparity.compare.match.sketch import Sketch, read_sketches
from maxparity.compare.measure.accumulated import Pairs
from maxparity.compare.measure.floor import ACCUMULATED_RULES
from maxparity.records.base import Arithmetic
from maxparity.records.sites import Point, Site
from maxparity.records.taps import LOGITS, THINNED, Tap, output_of
from maxparity.store.dumps.tensors import Array, Dump
from maxparity.store.layout import (
    DECLARED,
    EXACT_NOISE,
    GRAPH,
    NOISE,
    SITES,
    TENSORS,
    THINNED_LOGITS,
    WEIGHTS,
)
from maxparity.store.tables import read_records

_DEVIATIONS = 5  # the farthest of a vocabulary's logits strays about this many


class ReferenceDump:
    def __init__(self, folder: Path, arithmetic: Arithmetic) -> None:
        self.tensors = Dump(folder / TENSORS)
        thinned = folder / THINNED_LOGITS
        self._thinned = Dump(thinned) if thinned.exists() else self.tensors
        self.sites = {site.name: site for site in read_records(folder / SITES, Site)}
        is_exact = arithmetic == "float32" and (folder / EXACT_NOISE).exists()
        self._noise = Dump(folder / (EXACT_NOISE if is_exact else NOISE))
        self.flips = arithmetic != "float32" and any(s.experts for s in self.sites.values())
        self._rule = ACCUMULATED_RULES[arithmetic]
        self._widest: dict[str, float] = {}

    def logits_at(self, probe: str, position: int) -> Array | None:
        """Return all of a token's logits or, failing that, the thinned ones."""
        whole = self.tensors.row(probe, LOGITS, position)
        return self._thinned.row(probe, THINNED, position) if whole is None else whole

    def limiter(self, tap: str, pairs: Pairs) -> Callable[[Array], Array]:
        """Return what gives, for the errors of those rows, the accumulated error each may have."""
        noise = self._noise_of(tap)
        own = [noise[probe][-len(rows) :] for probe, (_, rows, _) in pairs.items()]
        population = np.concatenate(list(noise.values()))
        return lambda error: self._rule.limit(error, np.concatenate(own), population)

    def limits(self, tap: str, places: list[tuple[str, int]], error: Array) -> Array:
        """Return the limits of single rows. One that the reference lacks has its worst noise."""
        noise = self._noise_of(tap)
        population = np.concatenate(list(noise.values()))
        own = [
            noise[probe][position - self._noise.slot(probe, tap).start]
            if probe in noise and position >= self._noise.slot(probe, tap).start
            else population.max()
            for probe, position in places
        ]
        return self._rule.limit(error, np.array(own), population)

    def logit_noise(self, probe: str, steps: int) -> list[float]:
        """Return how far a single logit may stray at each step of a probe's continuation."""
        logits = self.tensors.rows(probe, LOGITS)[-steps - 1 : -1]
        noise = self._noise_of(LOGITS)[probe][-steps - 1 :]
        worst = np.max(noise, where=np.isfinite(noise), initial=self._rule.least)
        return list(map(float, _DEVIATIONS * worst * np.sqrt(np.mean(logits**2, axis=1))))

    def widest_limit(self, tap: str) -> float:
        if tap not in self._widest:
            self._widest[tap] = float(self.limits(tap, [("", 0)], np.zeros(1))[0])
        return self._widest[tap]

    def _noise_of(self, tap: str) -> dict[str, Array]:
        return {probe: self._noise.read(probe, tap)[:, 0] for probe in self.tensors.probes}


class Sides:
    def __init__(
        self,
        reference: Path,
        candidate: Path,
        arithmetic: Arithmetic,
        given: Mapping[str, str] | None = None,
    ) -> None:
        """`given` is the user's own map of modules."""
        self.arithmetic: Arithmetic = arithmetic
        self.weight_folders = reference / WEIGHTS, candidate / WEIGHTS
        self.reference = ReferenceDump(reference, arithmetic)
        self.candidate = CandidateRows(Dump(candidate / TENSORS))
        expected, actual = self.reference.tensors, self.candidate.dump
        self.alignment = align(
            expected, self.reference.sites, actual, lambda: self.identified, given
        )
        self.candidate.routing = self.alignment.routing
        self.candidate.vocabulary = expected.slot(expected.probes[0], LOGITS).width

    @cached_property
    def sketches(self) -> tuple[dict[str, Sketch], dict[str, Sketch]]:
        """The reference's weights, and those that the candidate bound."""
        expected, actual = (
            read_sketches(folder) if folder.exists() else {} for folder in self.weight_folders
        )
        return expected, actual

    @cached_property
    def identified(self) -> dict[str, list[str]]:
        return identify(*self.sketches)

    @cached_property
    def replayed(self) -> list[Point]:
        """The points, with each choice of experts before the output of its module."""
        points = list(self.alignment.points)
        for site, source in self.alignment.routing.items():
            routers = (f"{site}.{name}" for name in ("gate", "router"))
            owner = next((name for name in routers if name in self.reference.sites), site)
            at = next((at for at, p in enumerate(points) if p.tap == output_of(site)), len(points))
            points.insert(at, Point(tap=Tap(site, "ids").name, source=source, width=0, site=owner))
        return points

    def pairs(self, point: Point) -> dict[str, tuple[int, Array, Array]]:
        """Return the last rows of each probe, as many as both sides stored."""
        pairs, reference = {}, self.reference.tensors
        for probe in reference.probes:
            actual = self.candidate.read(probe, point)
            if actual is not None:
                slot = reference.slot(probe, point.tap)
                count = min(len(actual), slot.rows)
                expected = reference.rows(probe, point.tap)[-count:]
                pairs[probe] = slot.start + slot.rows - count, actual[-count:], expected
        return pairs


def sides_of(
    reference: Path, dump: Path, arithmetic: Arithmetic, given: Mapping[str, str] | None = None
) -> Sides:
    """Open a candidate's dump. It is exact if it is traced, or has a twin as declared."""
    is_exact = (dump / GRAPH).exists() or (dump / DECLARED).exists()
    return Sides(reference, dump, "float32" if is_exact else arithmetic, given)
