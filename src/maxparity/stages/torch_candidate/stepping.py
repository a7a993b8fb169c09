"""serve_check's steps that drive a PyTorch candidate."""

from maxparity.runners.pytorch import TorchModel
from maxparity.stages.job import Job
from maxparity.stages.serve_check import stepping


def run(job: Job) -> None:
    stepping.step(job, TorchModel(job.plan.candidate))


def locate(job: Job) -> None:
    model = TorchModel(job.plan.candidate)
    model.tapped = {}
    stepping.locate(job, model, lambda _: dict(model.tapped or {}))
