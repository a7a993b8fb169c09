"""Explains devices that hold different values, where a sum over them is missing."""

import numpy as np

from maxparity.compare.judge.replicas import Apart, inputs_apart
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.metrics import relative_error
from maxparity.diagnose.lines import Lines, as_source
from maxparity.diagnose.op_diff.findings import CAUSE
from maxparity.records.results import Local
from maxparity.records.sites import Point
from maxparity.records.verdict import Finding, Source

LOOKED_BACK = 6  # points, for the value to which each device adds its part
SAME = 1e-4


def with_replicas(
    findings: list[Finding], fault: Local, sides: Sides, lines: Lines | None
) -> list[Finding]:
    """Replace whatever was made of the fault at which the devices first differ."""
    apart = next(a for a in inputs_apart(sides) if fault.tap in a.first_taps)
    own = next(finding for finding in reversed(findings) if fault.site in finding.sites)
    rest = own.model_copy(update={"sites": [site for site in own.sites if site != fault.site]})
    kept = [rest if finding is own else finding for finding in findings]
    return [*(f for f in kept if f.sites), _finding(own, fault.site, apart, sides, lines)]


def _finding(own: Finding, site: str, apart: Apart, sides: Sides, lines: Lines | None) -> Finding:
    part = next((point for point in reversed(apart.before) if not point.glue), None)
    detail = (
        f"The {apart.devices} devices give {apart.module} different inputs, where each should give "
        "it the same."
    )
    is_proved = part is not None and _holds_parts(apart, part, sides)
    if part and is_proved:
        detail += (
            f" Each goes on with only its own part of the output of {part.site}: on every probe "
            "their parts add up to that output. The reference has the whole sum there."
        )
    return Finding(
        sites=[site],
        cause=CAUSE,
        status="confirmed" if is_proved else "suspected",
        detail=f"{detail} No later site is judged until they agree.",
        fix="Add the devices' parts with an allreduce before that value is used.",
        source=(part and lines and _reader(part, lines)) or own.source,
        reference_source=own.reference_source,
    )


def _holds_parts(apart: Apart, part: Point, sides: Sides) -> bool:
    """Say whether each device holds its share of `part`, alone or added to one earlier value."""

    def holds(probe: str, earlier: Point | None) -> bool:
        whole = sides.candidate.read(probe, part)
        added = sides.candidate.read(probe, earlier) if earlier else whole
        held = sides.candidate.dump.read(probe, apart.source)
        if whole is None or added is None or held.shape[1] != apart.devices * whole.shape[1]:
            return False
        rows = min(len(held), len(whole), len(added))
        total = held[-rows:].reshape(rows, apart.devices, -1).sum(axis=1, dtype=np.float64)
        expected = whole[-rows:] + apart.devices * added[-rows:] * (earlier is not None)
        return bool((relative_error(total, expected) < SAME).all())

    others = [p for p in apart.before[-LOOKED_BACK:] if p.width == part.width and p is not part]
    probes = sides.reference.tensors.probes
    return any(all(holds(probe, earlier) for probe in probes) for earlier in (None, *others))


def _reader(part: Point, lines: Lines) -> Source | None:
    held = {row.value for row in lines.cones.rows(part.tap)}
    reader = next((op for op in lines.cones.ops if held.intersection(op.operands)), None)
    return as_source(lines.sources[reader.source]) if reader else None
