"""Dumps a candidate, whichever runner holds it."""

import logging
from functools import partial
from pathlib import Path

from maxparity.compare.sketch import write_sketches
from maxparity.records.plan import Candidate
from maxparity.records.probes import Probe
from maxparity.records.settings import plain_settings
from maxparity.records.taps import LOGITS, Tap
from maxparity.runners.interface import Runner
from maxparity.runners.opening import open_runner
from maxparity.runners.options import DUMPED
from maxparity.stages.job import Job, with_repeat
from maxparity.stages.steps.generation import write_generations
from maxparity.store.layout import DECLARED, SETTINGS, TENSORS, WEIGHTS
from maxparity.store.preview import PreviewWriter
from maxparity.store.sampling import CandidateSampler, sample_size
from maxparity.store.tables import write_records
from maxparity.store.tensors import Array, DumpWriter

_log = logging.getLogger(__name__)


def dump_candidate(job: Job, candidate: Candidate, probes: list[Probe], folder: Path) -> None:
    with open_runner(job.runner, candidate, DUMPED, job.widened, is_tapped=True) as runner:
        dump(runner, probes, folder)


def add_exact(candidate: Candidate, probes: list[Probe], folder: Path, scratch: Path) -> None:
    """Put a PyTorch candidate's run in float32 in its dump's place, and keep that as declared."""
    from maxparity.runners.exactly import StayInFloat32
    from maxparity.runners.pytorch import load_torch

    exact, mode = scratch / "exact", StayInFloat32()
    try:
        with load_torch(candidate, mode) as runner:
            dump_values(runner, probes, exact)
    except Exception:  # such as a kernel that takes only 16 bits
        _log.exception("The candidate does not run in float32")
        return
    if not mode.has_rounded:
        (folder / DECLARED).mkdir()
        for name in (TENSORS, WEIGHTS):
            (folder / name).rename(folder / DECLARED / name)
            (exact / name).rename(folder / name)


def dump(runner: Runner, probes: list[Probe], folder: Path, preview: Path | None = None) -> None:
    dump_values(runner, probes, folder, preview)
    write_generations(runner, [] if hasattr(runner, "embed") else probes, folder)
    write_records(folder / SETTINGS, plain_settings(runner.settings()))
    runner.finish_dump(folder, lambda other: dump_values(runner, probes, other))


def dump_values(
    runner: Runner, probes: list[Probe], folder: Path, preview: Path | None = None
) -> None:
    """Write every tap, and a sketch of every weight. `preview` gets each probe as it ends."""

    def write(name: str, probe: Probe, tap: Tap, rows: Array) -> None:
        sampler.add(name, probe, tap.name, rows)

    tensors = folder / TENSORS
    with PreviewWriter(tensors, preview) if preview else DumpWriter(tensors) as writer:
        sampler = CandidateSampler(writer, runner.mixers)
        for name, probe in with_repeat(probes):
            runner.visit = partial(write, name, probe)
            sampler.add(name, probe, LOGITS, runner.prefill(probe.ids, sample_size(probe)))
            if isinstance(writer, PreviewWriter):
                writer.show()
            if name == probes[0].name:
                sampler.learn_from(name)
                write_sketches(folder / WEIGHTS, runner.weights())  # a preview may wait for them
    runner.visit = None
