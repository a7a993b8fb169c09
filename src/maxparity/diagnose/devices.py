"""Faults of a model on several devices: a missing sum, and whether one device has the fault."""

from collections.abc import Iterator, Sequence

import numpy as np

from maxparity.compare.judge.replicas import DivergentInput, inputs_apart
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.metrics import relative_error
from maxparity.diagnose.faulty_run import FaultyRun
from maxparity.records.evidence.hypothesis import Basis, Hypothesis, Line, Proof
from maxparity.records.evidence.operations import DevicesDiffer, OnOneDevice
from maxparity.records.results import FAULTY, Local
from maxparity.records.sites import Point

LOOKED_BACK = 6  # points, for the value to which each device adds its part
SAME = 1e-4


def missing_sums(run: FaultyRun) -> Iterator[Hypothesis]:
    """The reference has one value where the devices first differ, so no replay can explain it."""
    for fault in (fault for fault in run.comparison.faults if fault.is_apart):
        apart = next(a for a in inputs_apart(run.sides) if fault.tap in a.first_taps)
        part = next((point for point in reversed(apart.before) if not point.glue), None)
        unsummed = part.site if part and _holds_parts(apart, part, run.sides) else None
        reader = run.lines.reader(part.tap) if part and run.lines else None
        yield Hypothesis(
            tap=fault.tap,
            sites=[fault.site],
            claim=DevicesDiffer(devices=apart.devices, module=apart.module, unsummed=unsummed),
            overrules=True,
            proof=Proof() if unsummed else None,
            lines=[Line(source=reader, basis=Basis.DIVERGES)] if reader else [],
        )


def on_one_device(
    faults: Sequence[Local], alone: Sequence[Local], gpu: int
) -> Iterator[Hypothesis]:
    """`alone` has the error at each tap of the model that was traced for one device."""
    states = {row.tap: row.state for row in alone}
    for fault in faults:
        state = states.get(fault.tap, "unjudged")
        differs = None if state in ("hidden", "unjudged") else state in FAULTY
        yield Hypothesis(
            tap=fault.tap, observations=[OnOneDevice(site=fault.site, differs=differs, gpu=gpu)]
        )


def _holds_parts(apart: DivergentInput, part: Point, sides: Sides) -> bool:
    """Say whether each device holds its share of `part`, alone or added to one earlier value."""

    def holds(probe: str, earlier: Point | None) -> bool:
        whole = sides.candidate.read(probe, part)
        added = sides.candidate.read(probe, earlier) if earlier else whole
        held = sides.candidate.dump.read(probe, apart.source)
        if whole is None or added is None or held.shape[1] != apart.devices * whole.shape[1]:
            return False
        rows = min(len(held), len(whole), len(added))
        total = held[-rows:].reshape(rows, apart.devices, -1).sum(axis=1, dtype=np.float64)
        expected = whole[-rows:] + apart.devices * added[-rows:] if earlier else whole[-rows:]
        return bool((relative_error(total, expected) < SAME).all())

    others = [p for p in apart.before[-LOOKED_BACK:] if p.width == part.width and p is not part]
    probes = sides.reference.tensors.probes
    return any(all(holds(probe, earlier) for probe in probes) for earlier in (None, *others))
