"""isolate_op: where the compiled model parts from its evaluated graph, find the op that does."""

import logging

from maxparity.candidate.options import DUMPED
from maxparity.compare.match.cones import Cones
from maxparity.compare.match.sides import sides_of
from maxparity.diagnose.lines import as_source
from maxparity.errors import raise_if_out_of_memory
from maxparity.kernels.scripts import fill
from maxparity.pipeline.job import Job
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.evidence.checks import Isolated
from maxparity.store.layout import SCRIPT
from maxparity.store.tables import write_result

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
    ops = [found.op for found in recorded]
    try:
        compiled = one_op.session_for(ops).load(one_op.graph_of(ops))
        results = one_op.results_of(compiled, [(found.op, found.values) for found in recorded])
    except (ValueError, RuntimeError, TypeError, IndexError):
        raise_if_out_of_memory()
        _log.exception("The ops could not be compiled apart")
        return Isolated(tap=fault.tap, site=fault.site, ops=None)
    for found, result in zip(recorded, results, strict=True):
        limits = dict.fromkeys(result, fault.widest)
        if (error := one_op.worst_error(result, found.values, limits, found.op)).is_wrong:
            fill(job.folder / SCRIPT, found.op | {"limits": limits}, found.values)
            return Isolated(
                tap=fault.tap,
                site=fault.site,
                ops=len(recorded),
                op=found.op["kind"],
                error=error.size,
                limit=fault.widest,
                source=as_source(sources[found.source]),
            )
    return Isolated(tap=fault.tap, site=fault.site, ops=len(recorded))
