"""What a faulty tap should give. The searches that change the candidate are held to it."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from maxparity.diagnose.faulty_run import FaultyRun
from maxparity.records.probes import Probe
from maxparity.records.results import Local
from maxparity.records.sites import module_of
from maxparity.records.taps import output_of
from maxparity.reference.load.hooks import EndPass, to_numpy
from maxparity.store.dumps.tensors import Array, DumpWriter

CLEAR = 100  # limits. An earlier site and a shorter probe cost less, if the fault is as clear


def severity(fault: Local) -> float:
    return fault.error / fault.limit if fault.state == "fault" else CLEAR


def seen_at(fault: Local) -> str:
    """A wrong choice of experts shows in the output, once the reference makes its own."""
    return output_of(module_of(fault.tap)) if fault.role == "ids" else fault.tap


def limit_of(fault: Local, tokens: pa.Table) -> float:
    own = tokens.filter(pc.field("tap") == seen_at(fault))
    return float(pc.max(own["limit"]).as_py() or fault.widest)


def clearest_probe(fault: Local, tokens: pa.Table) -> str:
    own = tokens.filter(pc.field("tap") == fault.tap)
    own = own.append_column("excess", pc.divide(own["error"], own["limit"]))
    probes = own.group_by("probe").aggregate([("excess", "max"), ("excess", "count")]).to_pylist()
    best = min(probes, key=lambda p: (-min(p["excess_max"], CLEAR), p["excess_count"], p["probe"]))
    return str(best["probe"])


def write_targets(taps: Collection[str], run: FaultyRun, folder: Path) -> None:
    """Store the reference's value at each tap, from the candidate's values before it."""
    sides, replay = run.sides, run.replay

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
