"""check_reference: is the reference whole and sane? It also makes the probes."""

from typing import Any

from maxparity.pipeline import keys
from maxparity.pipeline.job import Job
from maxparity.pipeline.route import Route
from maxparity.pipeline.workers.calling import Workers
from maxparity.plan.host.disk import dump_bytes
from maxparity.records.probes import Probe
from maxparity.records.tasks import TASKS
from maxparity.store.digests import digest_value
from maxparity.store.dumps.sampling import sample_size
from maxparity.store.layout import PROBES, SERVER_PROBES
from maxparity.store.tables import write_records, write_result

DUMP_BYTES = 200_000_000  # the budget of a candidate's dump


def run(job: Job, workers: Workers) -> None:
    workers.reference.call(_examine, job)


def _examine(job: Job) -> None:
    from maxparity.reference.probe.health import examine
    from maxparity.reference.probe.tables import tables_of
    from maxparity.reference.runner import ReferenceModel

    plan = job.plan
    served = TASKS[plan.reference.model.task].server_prompts
    health, probes = examine(
        plan.reference,
        plan.prompts,
        plan.filler_probes,
        plan.candidate.max_length,
        plan.check_text,
        served,
        may_not_load=bool(plan.baseline or plan.candidate.unemulated),
    )
    dumped = [probe for probe in probes if not probe.prompt.for_server]
    if health.loads and not health.problems:
        longest = max(len(probe.ids) for probe in dumped)
        tables = tables_of(ReferenceModel(plan.reference), plan.candidate.max_length, longest)
        health = health.model_copy(update={"tables": tables})
    write_result(job.folder, health)
    # An expert sees few of the tokens, so a mixture can spare none.
    may_spare = health.loads and not (plan.all_rows or plan.baseline or health.has_experts)
    may_spare &= TASKS[plan.reference.model.task].generates
    write_records(job.folder / PROBES, _within_budget(job, dumped) if may_spare else dumped)
    write_records(job.folder / SERVER_PROBES, [p for p in probes if p.prompt.for_server])


def _within_budget(job: Job, probes: list[Probe]) -> list[Probe]:
    """Keep whole the first probe, the user's own, and as many others as the budget has room for."""
    sizes = job.plan.reference.model.sizes
    fitted = probes[:1] + [
        probe.model_copy(update={"is_brief": not probe.name.startswith("user-")})
        for probe in probes[1:]
    ]
    for at, whole in enumerate(probes):
        tried = [*fitted[:at], whole, *fitted[at + 1 :]]
        if dump_bytes(sizes, [(len(p.ids), sample_size(p)) for p in tried], False) < DUMP_BYTES:
            fitted = tried
    return fitted


def key(route: Route) -> dict[str, Any]:
    plan, first = route.submitted, route.submitted.choices[0]
    return {
        "model": plan.reference.model.files,
        "day": plan.reference.model.day,
        "trust_remote_code": plan.reference.model.trust_remote_code,
        "changed": digest_value(plan.reference.changed),
        "reference": keys.of_reference(plan),
        "prompts": digest_value([prompt.model_dump() for prompt in plan.prompts]),
        "lengths": [plan.filler_probes, first.max_length],
        "check_text": plan.check_text,
        "all_rows": plan.all_rows or bool(plan.baseline),
        "may_not_load": bool(plan.baseline or first.unemulated),
    }
