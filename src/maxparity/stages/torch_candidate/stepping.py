"""serve_check's steps that drive a PyTorch candidate."""

from maxparity.runners.pytorch import TorchModel
from maxparity.stages.job import Job
from maxparity.stages.serve_check import stepping


def run(job: Job) -> None:
    stepping.step(job, TorchModel(job.plan.candidate))


def locate(job: Job) -> None:
    stepping.locate(job, TorchModel(job.plan.candidate))
