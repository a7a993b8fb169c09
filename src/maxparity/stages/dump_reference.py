"""dump_reference: the reference's taps, and their accumulated noise."""

from maxparity.reference.dump import dump_reference
from maxparity.reference.runner import ReferenceModel
from maxparity.stages.job import Job


def run(job: Job) -> None:
    plan = job.plan
    dump_reference(ReferenceModel(plan.reference), job.probes, plan.candidate.arithmetic, job.folder)
