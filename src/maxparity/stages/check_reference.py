"""check_reference: is the reference whole and sane? It also makes the probes."""

from maxparity.plan.prompts import FOR_THE_SERVER
from maxparity.reference.health import examine
from maxparity.stages.job import Job
from maxparity.store.layout import PROBES, SERVER_PROBES
from maxparity.store.tables import write_records, write_result


def run(job: Job) -> None:
    plan = job.plan
    health, probes = examine(
        plan.reference,
        plan.prompts,
        plan.filler_probes,
        plan.candidate.max_length,
        plan.check_text,
        FOR_THE_SERVER,
        may_not_load=bool(plan.baseline or plan.candidate.unemulated),
    )
    write_result(job.folder, health)
    write_records(job.folder / PROBES, [p for p in probes if p.prompt not in FOR_THE_SERVER])
    write_records(job.folder / SERVER_PROBES, [p for p in probes if p.prompt in FOR_THE_SERVER])
