"""Chooses the findings whose line is in doubt, and stores what their sites should give."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from maxparity.compare.match.sides import Sides
from maxparity.diagnose.proof import WELL_ABOVE
from maxparity.records.probes import Probe
from maxparity.records.repairs import RepairTask
from maxparity.records.results import Local
from maxparity.records.sites import module_of, overlap
from maxparity.records.taps import output_of
from maxparity.records.verdict import Finding
from maxparity.reference.load.hooks import EndPass, to_numpy
from maxparity.reference.replay.isolated import Replay
from maxparity.store.dumps.tensors import Array, DumpWriter

CLEAR = 100  # limits. An earlier site and a shorter probe cost less, if the fault is as clear
MOST_TASKS = 4


def tasks_for(
    findings: list[Finding], faults: list[Local], tokens: pa.Table, is_placed: Callable[..., bool]
) -> list[RepairTask]:
    """`tokens` has compare's error at each, and `is_placed` says that a finding's line is sure."""
    doubtful = [(at, f) for at, f in enumerate(findings) if not (f.weights or is_placed(f, faults))]
    tasks = (task for at, finding in doubtful for task in _task(at, finding, faults, tokens))
    return list(tasks)[:MOST_TASKS]


def _task(at: int, finding: Finding, faults: list[Local], tokens: pa.Table) -> Iterator[RepairTask]:
    near = [fault for fault in faults if fault.site in finding.sites]
    near = near or [f for f in faults if any(overlap(f.site, site) for site in finding.sites)]
    firsts = list({fault.site: fault for fault in reversed(near)}.values())[::-1]
    clear = min(CLEAR, max(map(_severity, firsts), default=0))
    if clear <= WELL_ABOVE:
        return
    searched = next(fault for fault in firsts if _severity(fault) >= clear)
    # A cause that the catalogue has named needs only its line.
    others = firsts if finding.status == "unexplained" else []
    limits = {_tap(fault): _limit(fault, tokens) for fault in (searched, *others)}
    yield RepairTask(finding=at, limits=limits, probe=_clearest(searched, tokens))


def _severity(fault: Local) -> float:
    return fault.error / fault.limit if fault.state == "fault" else CLEAR


def _tap(fault: Local) -> str:
    """A wrong choice of experts shows in the output, once the reference makes its own."""
    return output_of(module_of(fault.tap)) if fault.role == "ids" else fault.tap


def _limit(fault: Local, tokens: pa.Table) -> float:
    own = tokens.filter(pc.field("tap") == _tap(fault))
    return float(pc.max(own["limit"]).as_py() or fault.widest)


def _clearest(fault: Local, tokens: pa.Table) -> str:
    own = tokens.filter(pc.field("tap") == fault.tap)
    own = own.append_column("excess", pc.divide(own["error"], own["limit"]))
    probes = own.group_by("probe").aggregate([("excess", "max"), ("excess", "count")]).to_pylist()
    best = min(probes, key=lambda p: (-min(p["excess_max"], CLEAR), p["excess_count"], p["probe"]))
    return str(best["probe"])


def write_targets(tasks: list[RepairTask], sides: Sides, replay: Replay, folder: Path) -> None:
    """Store the reference's value at each tap, from the candidate's values before it."""
    taps = {tap for task in tasks for tap in task.limits}

    def store(probe: Probe, tap: str, rows: Tensor, actual: Array | None) -> None:
        if tap in taps and rows.isfinite().all():
            writer.add(probe.name, tap, to_numpy(rows if actual is None else rows[-len(actual) :]))
        # After a value that is not finite, the reference no longer has the candidate's inputs.
        if actual is not None and not np.isfinite(actual).all():
            raise EndPass

    with DumpWriter(folder) as writer:
        for probe in replay.probes if taps else []:
            observe = partial(store, probe)
            replay.run_forced(probe, sides.alignment.points, "float64", observe, until=taps)
