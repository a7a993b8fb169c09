"""Traces a faulty model for one device, to tell a fault of its parallelism from any other."""

from maxparity.candidate.options import DUMPED, ONE_DEVICE
from maxparity.errors import InputError
from maxparity.pipeline.job import Job
from maxparity.pipeline.steps import built
from maxparity.pipeline.steps.candidate_dump import Extent, dump
from maxparity.records.results import Comparison, Local
from maxparity.records.sites import name_sites, overlap
from maxparity.records.verdict import Finding
from maxparity.store.tables import read_result

ASKED = "one_device"
_DUMP, _REFUSAL = "on one device", "refused on one device"


def applies(job: Job) -> bool:
    return job.runner == "traced" and "," in job.plan.candidate.devices


def dump_alone(job: Job) -> None:
    from maxparity.candidate.traced.runner import load_traced

    built.discard()
    try:
        with load_traced(job.plan.candidate, DUMPED | ONE_DEVICE, job.widened, True) as model:
            dump(model, job.probes, job.scratch / _DUMP, Extent.of_probes(job))
    except (InputError, ValueError, RuntimeError) as error:
        (job.scratch / _REFUSAL).write_text(str(error).partition("\n")[0], encoding="utf-8")


def with_outcome(job: Job, findings: list[Finding]) -> list[Finding]:
    from maxparity.reference.replay.opening import open_evaluations
    from maxparity.reference.runner import open_reference

    if (refusal := job.scratch / _REFUSAL).exists():
        said = f"It could not be tried on one device. {refusal.read_text(encoding='utf-8')}"
        return [_adding(finding, said) for finding in findings]
    plan, entries = job.plan, job.entries | {"dump_max": job.scratch / _DUMP}
    model, arithmetic = open_reference(plan.reference), plan.candidate.arithmetic
    judged = open_evaluations(model, entries, job.probes, arithmetic, plan.alignment).judge()
    split = {fault.tap for fault in read_result(job.entries["compare"], Comparison).faults}
    alone = [point.local for point in judged if point.local.tap in split]
    return [_told(finding, alone) for finding in findings]


def _told(finding: Finding, alone: list[Local]) -> Finding:
    near = [row for row in alone if any(overlap(row.site, site) for site in finding.sites)]
    if faults := [row.site for row in near if row.state in ("fault", "non_finite")]:
        where = " at some of those taps" * (len(faults) < len(near))
        return _adding(
            finding, f"Traced for one device, {name_sites(faults)} still differs{where}."
        )
    if not near or any(row.state in ("hidden", "unjudged") for row in near):
        return _adding(finding, "Traced for one device, it could not be judged.")
    said = "Traced for one device it is gone, so it comes from how the model is split."
    return _adding(finding, said).model_copy(update={"option": "--devices=gpu:0"})


def _adding(finding: Finding, sentence: str) -> Finding:
    return finding.model_copy(update={"detail": f"{finding.detail} {sentence}"})
