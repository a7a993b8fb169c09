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
from maxparity.records.evidence.checks import Isolated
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
    try:
        errors = one_op.errors_of([(found.op, found.values) for found in recorded])
    except (ValueError, RuntimeError, TypeError):
        raise_if_out_of_memory()
        _log.exception("The ops could not be compiled apart")
        return Isolated(tap=fault.tap, site=fault.site, ops=None)
    for found, error in zip(recorded, errors, strict=True):
        if error > fault.widest:
            _write_script(job.folder / SCRIPT, one_op.__file__, found, fault.widest)
            return Isolated(
                tap=fault.tap,
                site=fault.site,
                ops=len(recorded),
                op=found.op["kind"],
                error=error,
                limit=fault.widest,
                source=as_source(sources[found.source]),
            )
    return Isolated(tap=fault.tap, site=fault.site, ops=len(recorded))


def _write_script(folder: Path, script: str, found: "Recorded", limit: float) -> None:
    folder.mkdir()
    shutil.copy(script, folder)
    text = json.dumps(found.op | {"limit": limit}, indent=1)
    (folder / "op.json").write_text(text, encoding="utf-8")
    np.savez_compressed(folder / "values.npz", allow_pickle=False, **found.values)
