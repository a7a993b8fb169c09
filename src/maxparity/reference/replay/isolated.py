"""Isolated replay: the reference's modules, each fed what the candidate fed its own.

It is one forward pass. At each point the reference's value is measured against the candidate's
and then replaced by it, so no error is inherited and the glue between modules is checked too.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np
import torch
from torch import Tensor

from maxparity.compare.match.align import CandidateRows
from maxparity.compare.measure.measurement import Measurement, measure
from maxparity.records.base import Arithmetic
from maxparity.records.probes import Probe
from maxparity.records.sites import Point, module_of
from maxparity.records.taps import LOGITS, Tap, output_of
from maxparity.reference.load.hooks import EndPass, to_numpy
from maxparity.reference.load.routing import ExpertChoice
from maxparity.reference.noise.arithmetic import Precision, dtype_of, higher
from maxparity.reference.runner import ReferenceModel
from maxparity.store.dumps.sampling import projections_of
from maxparity.store.dumps.spill import Spill
from maxparity.store.dumps.tensors import Array

# Takes a tap, the reference's rows there, and the candidate's last rows if the tap is a point.
Observer = Callable[[str, Tensor, Array | None], None]


@dataclass(eq=False)
class Replay:
    runner: ReferenceModel
    candidate: CandidateRows
    probes: list[Probe]
    arithmetic: Arithmetic

    def __call__(self, points: Sequence[Point]) -> list[Measurement]:
        """Measure the local error and the local noise floor at each point."""
        return [m for probe in self.probes for m in self.of_probe(probe, points)]

    def run_forced(
        self,
        probe: Probe,
        points: Sequence[Point],
        precision: Precision,
        observe: Observer | None = None,
        *,
        until: Collection[str] = (),
        choosings: Mapping[str, ExpertChoice] | None = None,
        last: int = 0,
    ) -> None:
        """Run the reference, with the candidate's value in the place of its own at each point.

        `observe` sees each point first, and each tap of `until`. The pass ends once all of those
        have been seen, or when it raises `EndPass`.
        """
        by_tap, unseen = {point.tap: point for point in points}, set(until)
        hooked = {module_of(tap) for tap in (*by_tap, *until)}
        modules = {n: m for n, m in self.runner.structure.modules.items() if n in hooked}

        def visit(tap: str, rows: Tensor) -> Tensor | None:
            actual = self.candidate.read(probe.name, by_tap[tap]) if tap in by_tap else None
            if actual is not None and actual.shape[1] != rows.shape[1]:
                actual = None
            if observe and (actual is not None or tap in unseen):
                observe(tap, rows, actual)
            unseen.discard(tap)
            if until and not unseen:
                raise EndPass
            return None if actual is None else forced(rows, actual)

        self.runner.run(probe.ids, precision, modules, visit, choosings, last)

    def of_probe(self, probe: Probe, points: Sequence[Point]) -> list[Measurement]:
        by_tap = {point.tap: point for point in points}
        spill, rounded = Spill(), dict[str, Array]()
        measurements: list[Measurement] = []

        @cache
        def projections(tap: str) -> Array | None:
            return self.candidate.projections(probe.name, by_tap[tap])

        def judged(tap: str, rows: Tensor, actual: Array) -> Array:
            early = projections(tap)
            return to_numpy(rows[-len(actual) - (0 if early is None else len(early)) :])

        def at_their_arithmetic(tap: str, rows: Tensor, actual: Array | None) -> None:
            assert actual is not None
            rounded[tap] = spill.keep_array(judged(tap, rows, actual))

        def at_high_precision(tap: str, rows: Tensor, actual: Array | None) -> None:
            assert actual is not None
            both = judged(tap, rows, actual), rounded.pop(tap)
            measurements.append(measure(tap, probe, actual, *both, projections(tap)))

        chosen = self.candidate.chosen_experts(probe.name)
        low, high = (self.runner.structure.choosings(chosen) for _ in range(2))
        run = partial(self.run_forced, probe, points, last=self._rows_at_the_head(probe, points))
        run(self.arithmetic, at_their_arithmetic, choosings=low)
        run(higher(self.arithmetic), at_high_precision, choosings=high)
        for site in (site for site in high if high[site].scores is not None):
            # Routing is judged just before its module's output, so that NaN hides both alike.
            taps = [measurement.tap for measurement in measurements]
            at = taps.index(output_of(site)) if output_of(site) in taps else len(taps)
            margin, noise = (
                high[site].margin,
                high[site].noise(low[site], dtype_of(self.arithmetic)),
            )
            measurements.insert(
                at, Measurement(Tap(site, "ids").name, probe.name, 0, margin, noise, True)
            )
        return measurements

    def _rows_at_the_head(self, probe: Probe, points: Sequence[Point]) -> int:
        dump, heads = self.candidate.dump, self.runner.heads
        ends = (p.source for p in points if p.tap == LOGITS or module_of(p.tap) in heads)
        places = product((probe.name, projections_of(probe.name)), ends)
        starts = (dump.slot(*place).start for place in places if dump.has(*place))
        return len(probe.ids) - min(starts, default=len(probe.ids) - 1)


def forced(rows: Tensor, actual: Array) -> Tensor | None:
    """Put the candidate's values in the last rows, unless they would spread NaN."""
    if not np.isfinite(actual).all():
        return None
    last = torch.tensor(actual, dtype=rows.dtype, device=rows.device)
    return last if len(last) == len(rows) else torch.cat([rows[: -len(last)], last])
