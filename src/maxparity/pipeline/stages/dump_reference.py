"""dump_reference: the reference's taps, and their accumulated noise."""

from typing import Any

from maxparity.pipeline.job import Job
from maxparity.pipeline.route import Route
from maxparity.pipeline.workers.calling import Workers


def run(job: Job, workers: Workers) -> None:
    workers.reference.call(_dump, job)


def _dump(job: Job) -> None:
    from maxparity.reference.dumping import dump_reference
    from maxparity.reference.runner import ReferenceModel

    model, candidate = ReferenceModel(job.plan.reference), job.plan.candidate
    dump_reference(model, job.probes, candidate.arithmetic, job.folder, candidate.needs_exact)


def key(route: Route) -> dict[str, Any]:
    """With one choice of encoding, the key is known before preflight has run."""
    candidate = (route.settled if route.submitted.choices[1:] else route.submitted).candidate
    precision = candidate.model_dump(include={"arithmetic", "quantisation"})
    return precision | {"exact": candidate.needs_exact}
