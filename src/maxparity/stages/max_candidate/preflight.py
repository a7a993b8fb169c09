"""preflight: refuse, before any compile, what MAX cannot run."""

from maxparity.runners.client import Client
from maxparity.runners.preflight import preflight
from maxparity.stages.job import Job
from maxparity.stages.sources import outside_sources
from maxparity.store.tables import write_result


def run(job: Job) -> None:
    if job.plan.serve_url:
        Client(job.plan.serve_url, "").close()
    result = preflight(job.plan.candidate)
    sources = outside_sources(job.plan.candidate.port)
    write_result(job.folder, result.model_copy(update={"outside_sources": sources}))
