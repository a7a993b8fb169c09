"""dump_max for a PyTorch candidate."""

from pathlib import Path

from maxparity.compare.sketch import write_sketches
from maxparity.records.plan import Candidate
from maxparity.records.probes import Probe
from maxparity.records.settings import plain_settings
from maxparity.runners.pytorch import TorchModel
from maxparity.stages.generation import write_generations
from maxparity.stages.job import Job, with_repeat
from maxparity.store.layout import SETTINGS, TENSORS, WEIGHTS
from maxparity.store.tables import write_records
from maxparity.store.tensors import DumpWriter


def run(job: Job) -> None:
    _dump(job.plan.candidate, job.probes, job.folder)


def dump_control(job: Job) -> None:
    _dump(job.control, job.control_probes, job.scratch / "candidate")


def _dump(candidate: Candidate, probes: list[Probe], folder: Path) -> None:
    model = TorchModel(candidate)
    with DumpWriter(folder / TENSORS) as writer:
        for name, probe in with_repeat(probes):
            model.dump(name, probe, writer)
    write_generations(model, probes, folder)
    write_sketches(folder / WEIGHTS, model.weights())
    write_records(folder / SETTINGS, plain_settings(model.model.config.get_text_config().to_dict()))
