"""profile: the work that the traced graph does at each site, and what of it is needless."""

from typing import Any

from maxparity.candidate.options import DUMPED
from maxparity.compare.match.sides import sides_of
from maxparity.pipeline.job import Job
from maxparity.pipeline.route import Route
from maxparity.pipeline.workers.calling import Workers
from maxparity.profile.attribution import OpSites, by_line, by_site
from maxparity.profile.peaks import DEFAULT_PEAK, find_peak
from maxparity.profile.records import COSTS, Estimate
from maxparity.profile.slowness import Workload, find_slowness
from maxparity.records.taps import LOGITS
from maxparity.store.tables import write_records, write_result

TOKENS = 256


def prompt_of(job: Job) -> list[int]:
    """Repeat the probes' tokens. Real text spreads over the experts as it would in use."""
    ids = [token for probe in job.probes for token in probe.ids]
    return (ids * TOKENS)[: min(TOKENS, job.plan.candidate.max_length - 8)]


def run(job: Job, workers: Workers) -> None:
    workers.candidate.call(_count, job)


def _count(job: Job) -> None:
    from maxparity.candidate.traced.runner import load_traced
    from maxparity.candidate.traced.tracing.port_errors import PortError, refusing
    from maxparity.profile.op_costs import CostCounter

    candidate, ids, notes = job.plan.candidate, prompt_of(job), []
    with load_traced(candidate, DUMPED, job.widened, is_verified=True) as model:
        counter = CostCounter(model)
        try:
            with refusing(candidate.port, "A pass failed, and is left out"):
                counter.run(ids)
        except PortError as error:
            notes.append(error.reason)
        sources = model.tracer.sources.rows()
    dump = job.inputs["candidate"]
    sides = sides_of(job.inputs["reference"], dump, candidate.arithmetic, job.plan.alignment)
    op_sites, peak = OpSites(sides, dump), find_peak(job.plan) or DEFAULT_PEAK
    workload = Workload(
        costs=op_sites.place(counter.costs),
        tokens=len(ids),
        peak=peak,
        sites=op_sites.sites,
        weights=op_sites.weights,
        vocabulary=sides.reference.tensors.slot(job.probes[0].name, LOGITS).width,
        is_16_bit=candidate.plain_encoding != "float32",
    )
    estimate = Estimate(
        sites=by_site(workload.costs, op_sites.names, len(ids), peak),
        lines=by_line(workload.costs, sources, peak),
        findings=find_slowness(workload, sources, counter.rereads),
        notes=notes,
    )
    write_records(job.folder / COSTS, workload.costs)
    write_result(job.folder, estimate)


def key(route: Route) -> dict[str, Any]:
    peak = find_peak(route.submitted) or DEFAULT_PEAK
    return {"alignment": route.submitted.alignment, "gpu": peak.name}
