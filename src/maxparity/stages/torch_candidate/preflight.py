"""preflight for a PyTorch candidate."""

import torch

from maxparity.errors import InputError
from maxparity.records.results import Preflight
from maxparity.runners.pytorch import import_patch
from maxparity.stages.job import Job
from maxparity.stages.sources import outside_sources
from maxparity.store.tables import write_result


def run(job: Job) -> None:
    candidate = job.plan.candidate
    if candidate.devices != "cpu" and not torch.cuda.is_available():
        raise InputError(
            f"devices is '{candidate.devices}', and PyTorch finds no GPU. "
            "Set devices=cpu, or use a CUDA build (pixi run -e cuda ...)."
        )
    if candidate.port:
        import_patch(candidate.port)
    result = Preflight(
        module_api="torch",
        architecture="transformers",
        outside_sources=outside_sources(candidate.port),
    )
    write_result(job.folder, result)
