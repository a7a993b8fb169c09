"""serve_check's first step: run the untapped MAX model."""

from maxparity.candidate.options import STEPPED
from maxparity.candidate.pipeline import load_model
from maxparity.stages.decoding import dump_decoding
from maxparity.stages.job import Job


def run(job: Job) -> None:
    dump_decoding(job, load_model(job.plan.candidate, STEPPED, job.widened))
