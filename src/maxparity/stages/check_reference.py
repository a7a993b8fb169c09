"""check_reference: is the reference whole and sane? It also makes the probes."""

from maxparity.reference.health import examine
from maxparity.stages.job import Job
from maxparity.store.layout import PROBES
from maxparity.store.tables import write_records, write_result


def run(job: Job) -> None:
    plan = job.plan
    health, probes = examine(
        plan.reference,
        plan.prompts,
        plan.filler_probes,
        plan.candidate.max_length,
        plan.check_text,
    )
    write_result(job.folder, health)
    write_records(job.folder / PROBES, probes)
