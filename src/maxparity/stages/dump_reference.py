"""dump_reference: the reference's taps, and their accumulated noise."""

from maxparity.reference.dumping import dump_reference
from maxparity.reference.runner import ReferenceModel
from maxparity.stages.job import Job


def run(job: Job) -> None:
    model, candidate = ReferenceModel(job.plan.reference), job.plan.candidate
    dump_reference(model, job.probes, candidate.arithmetic, job.folder, candidate.needs_exact)
