"""dump_max for a PyTorch candidate."""

from pathlib import Path

from maxparity.records.plan import Candidate
from maxparity.records.probes import Probe
from maxparity.reference.candidate import TorchModel
from maxparity.stages.job import Job, with_repeat
from maxparity.store.layout import TENSORS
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
