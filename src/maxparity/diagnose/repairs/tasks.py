"""Chooses the conclusions whose line is in doubt, and stores what their sites should give."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from maxparity.compare.match.sides import Sides
from maxparity.diagnose import budget
from maxparity.diagnose.faulty_run import FaultyRun
from maxparity.diagnose.prove import WELL_ABOVE
from maxparity.diagnose.rank import Conclusion
from maxparity.records.diagnosis import FaultToMend, RepairTask
from maxparity.records.evidence.catalogue import KnownMistake
from maxparity.records.evidence.hypothesis import Basis
from maxparity.records.probes import Probe
from maxparity.records.results import Local
from maxparity.records.sites import module_of
from maxparity.records.taps import output_of
from maxparity.reference.load.hooks import EndPass, to_numpy
from maxparity.reference.replay.isolated import Replay
from maxparity.store.dumps.tensors import Array, DumpWriter

CLEAR = 100  # limits. An earlier site and a shorter probe cost less, if the fault is as clear


def tasks_for(conclusions: Sequence[Conclusion], run: FaultyRun) -> list[RepairTask]:
    doubtful = (found for found in conclusions if not _has_its_line(found))
    return [task for found in doubtful for task in _task(found, run)][: budget.REPAIR_TASKS]


def _has_its_line(conclusion: Conclusion) -> bool:
    """No change to an op mends a weight."""
    is_of_weights = isinstance(conclusion.claim, KnownMistake) and bool(conclusion.claim.weights)
    return is_of_weights or any(line.basis < Basis.MENDS for line in conclusion.lines)


def _task(conclusion: Conclusion, run: FaultyRun) -> Iterator[RepairTask]:
    sites = {m.tap: m.sites for m in conclusion.members if m.tap in run.exact_faults}
    faults = [run.exact_faults[tap] for tap in sites]
    # Replay cannot replace a block's residual, so its later sums inherit the first one's error.
    first = {fault.site: fault for fault in reversed(faults)}
    clear = min(CLEAR, max(map(_severity, first.values()), default=0))
    if clear <= WELL_ABOVE:
        return
    searched = next(f for f in faults if f is first[f.site] and _severity(f) >= clear)
    others = [] if conclusion.claim.explains else [f for f in faults if f is not searched]
    yield RepairTask(
        faults=[
            FaultToMend(
                tap=fault.tap,
                sites=sites[fault.tap],
                seen_at=_tap(first[fault.site]),
                limit=_limit(first[fault.site], run.tokens),
            )
            for fault in (searched, *others)
        ],
        probe=_clearest(searched, run.tokens),
        excess=clear,
        needs_a_cause=conclusion.claim.cause in ("unknown", "routing"),
    )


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
