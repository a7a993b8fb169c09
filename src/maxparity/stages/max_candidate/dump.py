"""Every tap of the MAX pipeline's model, from one compile."""

from pathlib import Path

from maxparity.records.plan import Candidate
from maxparity.records.probes import Probe
from maxparity.runners.compiled import load_compiled
from maxparity.runners.options import DUMPED
from maxparity.runners.tapping import tapping
from maxparity.stages.dump import dump
from maxparity.stages.job import Job


def run(job: Job) -> None:
    _dump(job, job.plan.candidate, job.probes, job.folder)


def dump_baseline(job: Job) -> None:
    assert job.plan.baseline is not None
    assert job.plan.baseline.run is not None
    _dump(job, job.plan.baseline.run, job.probes, job.folder)


def dump_control(job: Job) -> None:
    _dump(job, job.control_with_api, job.control_probes, job.scratch / "candidate")


def _dump(job: Job, candidate: Candidate, probes: list[Probe], folder: Path) -> None:
    with tapping() as taps:
        dump(load_compiled(candidate, DUMPED, job.widened, taps), probes, folder)
