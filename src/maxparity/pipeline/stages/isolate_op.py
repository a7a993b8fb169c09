"""isolate_op: where the compiled model parts from its evaluated graph, find the op that does."""

import json
import logging
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from maxparity.candidate.options import DUMPED
from maxparity.compare.match.cones import Cones
from maxparity.compare.match.sides import sides_of
from maxparity.diagnose.lines import as_source
from maxparity.errors import raise_if_out_of_memory
from maxparity.pipeline.job import Job
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.results import Isolated
from maxparity.store.layout import SCRIPT
from maxparity.store.tables import write_result

if TYPE_CHECKING:
    from maxparity.candidate.traced.op_cases import Recorded

_log = logging.getLogger(__name__)


def run(job: Job, workers: Workers) -> None:
    write_result(job.folder, workers.candidate.call(_compile_apart, job))


def _compile_apart(job: Job) -> Isolated:
    from maxparity.candidate.compiled import one_op
    from maxparity.candidate.traced.op_cases import record
    from maxparity.candidate.traced.runner import load_traced

    comparison, dump = job.comparison, job.inputs["traced"]
    fault = next(fault for fault in comparison.faults if fault.tap in comparison.parted)
    sides = sides_of(job.inputs["reference"], dump, "float32", job.plan.alignment)
    probe = next(probe for probe in job.probes if probe.name == fault.probe)
    with load_traced(job.plan.candidate, DUMPED, job.widened) as model:
        recorded = record(model, probe.ids, Cones(dump, sides.replayed)[fault.tap])
        sources = model.tracer.sources.rows()
    detail = (
        f"Compiled apart, each of the {len(recorded)} ops of {fault.site} is right. That points "
        "at their fusion, or at code of the port that behaves otherwise when it is compiled."
    )
    try:
        errors = one_op.errors_of([(found.op, found.values) for found in recorded])
    except (ValueError, RuntimeError, TypeError):
        raise_if_out_of_memory()
        _log.exception("The ops could not be compiled apart")
        errors, detail = [], f"The ops of {fault.site} could not be compiled apart."
    result = Isolated(tap=fault.tap, detail=detail)
    wrong = [pair for pair in zip(recorded, errors, strict=False) if pair[1] > fault.widest]
    for found, error in wrong[:1]:
        _write_script(job.folder / SCRIPT, one_op.__file__, found, fault.widest)
        detail = (
            f"Compiled alone, MAX's op {found.op['kind']} is off by {error:.2g}, where noise "
            f"allows {fault.widest:.1e}. {SCRIPT}/one_op.py shows that with no model and no port."
        )
        result = Isolated(
            tap=fault.tap,
            op=found.op["kind"],
            source=as_source(sources[found.source]),
            detail=detail,
        )
    return result


def _write_script(folder: Path, script: str, found: "Recorded", limit: float) -> None:
    folder.mkdir()
    shutil.copy(script, folder)
    text = json.dumps(found.op | {"limit": limit}, indent=1)
    (folder / "op.json").write_text(text, encoding="utf-8")
    np.savez_compressed(folder / "values.npz", allow_pickle=False, **found.values)
