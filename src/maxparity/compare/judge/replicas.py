"""Finds where devices that should hold the same hidden state first hold different ones.

A dump lays such values side by side, so a module's input is then a multiple of its usual width.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from maxparity.compare.match.sides import Sides
from maxparity.records.sites import Point
from maxparity.records.taps import Tap


@dataclass(frozen=True)
class DivergentInput:
    """An input that differs between the devices."""

    module: str
    source: str  # the candidate's tap
    devices: int
    before: list[Point]
    after: list[Point]

    @property
    def first_taps(self) -> list[str]:
        """Name the points on either side of it."""
        return [point.tap for point in (*self.before[-1:], self.after[0])]


def inputs_apart(sides: Sides) -> Iterator[DivergentInput]:
    reference, dump = sides.reference.tensors, sides.candidate.dump
    probe, points = reference.probes[0], sides.alignment.points
    order = {tap: at for at, tap in enumerate(reference.taps(probe))}
    for tap in (tap for tap in order if Tap.parse(tap).role == "in"):
        source, expected = sides.alignment.names.get(tap, ""), reference.slot(probe, tap)
        width = dump.slot(probe, source).width if dump.has(probe, source) else 0
        if expected.dtype == "float32" and width > expected.width and not width % expected.width:
            after = [point for point in points if order.get(point.tap, len(order)) > order[tap]]
            if after:
                before, devices = points[: -len(after)], width // expected.width
                yield DivergentInput(Tap.parse(tap).site, source, devices, before, after)
