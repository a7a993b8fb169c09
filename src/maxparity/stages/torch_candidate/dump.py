"""dump_max for a PyTorch candidate."""

from maxparity.runners.pytorch import TorchModel
from maxparity.stages.dump import dump
from maxparity.stages.job import Job


def run(job: Job) -> None:
    dump(TorchModel(job.plan.candidate), job.probes, job.folder)


def dump_control(job: Job) -> None:
    dump(TorchModel(job.control), job.control_probes, job.scratch / "candidate")
