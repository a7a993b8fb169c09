"""serve_check's first step: run the PyTorch candidate without hooks."""

from maxparity.reference.candidate import TorchModel
from maxparity.stages.decoding import dump_decoding
from maxparity.stages.job import Job


def run(job: Job) -> None:
    dump_decoding(job, TorchModel(job.plan.candidate))
