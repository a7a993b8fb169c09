"""Dumps a candidate, whichever runner holds it."""

import logging
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from maxparity.candidate.interface import Runner
from maxparity.candidate.opening import open_runner
from maxparity.candidate.options import DUMPED
from maxparity.compare.match.sketch import write_sketches
from maxparity.errors import raise_if_out_of_memory
from maxparity.pipeline.job import Job, with_repeat
from maxparity.pipeline.steps.generation import write_generations
from maxparity.records.config_values import plain_settings
from maxparity.records.plan import Candidate
from maxparity.records.probes import Probe, Tables
from maxparity.records.results import Health
from maxparity.records.taps import LOGITS, Tap
from maxparity.store.dumps.forced_tokens import LOOKUPS, lookup_passes, steered_passes
from maxparity.store.dumps.sampling import CandidateSampler, projected, sample_size
from maxparity.store.dumps.tensors import Array, DumpWriter
from maxparity.store.layout import DECLARED, SETTINGS, TENSORS, WEIGHTS
from maxparity.store.tables import read_result, write_records

_log = logging.getLogger(__name__)


class Extent(NamedTuple):
    """What a dump holds beyond the rows that it always keeps."""

    tables: Tables
    whole: Collection[str] = ()  # taps of which it keeps every row

    @classmethod
    def of(cls, job: Job) -> Self:
        """Every token of the probes, and tokens for every weight."""
        return cls(read_result(job.entries["check_reference"], Health).tables)

    @classmethod
    def of_probes(cls, job: Job, whole: Collection[str] = ()) -> Self:
        return cls(Tables(vocabulary=cls.of(job).tables.vocabulary), whole)


_KEPT_ROWS = Extent(Tables())


def dump_candidate(
    job: Job, candidate: Candidate, probes: list[Probe], folder: Path, extent: Extent = _KEPT_ROWS
) -> None:
    with open_runner(job.runner, candidate, DUMPED, job.widened, is_tapped=True) as runner:
        dump(runner, probes, folder, extent)


def add_exact(
    candidate: Candidate, probes: list[Probe], folder: Path, scratch: Path, extent: Extent
) -> None:
    """Put a PyTorch candidate's run in float32 in its dump's place, and keep that as declared."""
    from maxparity.candidate.pytorch.exactly import StayInFloat32
    from maxparity.candidate.pytorch.runner import load_torch

    exact, mode = scratch / "exact", StayInFloat32()
    try:
        with load_torch(candidate, mode) as runner:
            dump_values(runner, probes, exact, extent)
    except Exception:  # such as a kernel that takes only 16 bits
        raise_if_out_of_memory()
        _log.exception("The candidate does not run in float32")
        return
    if not mode.has_rounded:
        (folder / DECLARED).mkdir()
        for name in (TENSORS, WEIGHTS):
            (folder / name).rename(folder / DECLARED / name)
            (exact / name).rename(folder / name)


def dump(
    runner: Runner,
    probes: list[Probe],
    folder: Path,
    extent: Extent = _KEPT_ROWS,
) -> None:
    dump_values(runner, probes, folder, extent)
    write_generations(runner, [] if hasattr(runner, "embed") else probes, folder)
    write_records(folder / SETTINGS, plain_settings(runner.settings()))
    # A row of an embedding is looked up alike in both evaluations.
    again = extent._replace(tables=extent.tables.model_copy(update={"lookup_length": 0}))
    runner.finish_dump(folder, lambda other: dump_values(runner, probes, other, again))


def dump_values(
    runner: Runner,
    probes: list[Probe],
    folder: Path,
    extent: Extent = _KEPT_ROWS,
) -> None:
    """Write every tap, and a sketch of every weight."""

    def write(name: str, probe: Probe) -> None:
        runner.visit = lambda tap, rows: sampler.add(name, probe, tap.name, rows)
        last = 0 if tables.vocabulary else sample_size(probe)
        sampler.add(name, probe, LOGITS, runner.prefill(probe.ids, last))

    tensors, tables = folder / TENSORS, extent.tables
    with DumpWriter(tensors) as writer:
        sampler = CandidateSampler(writer, runner.mixers, tables.vocabulary, extent.whole)
        for name, probe in with_repeat(probes):
            write(name, probe)
            if name == probes[0].name:
                sampler.learn_from(name)
                write_sketches(folder / WEIGHTS, runner.weights())
        for probe, targets in steered_passes(tables):
            with runner.steering(targets, tables.experts):
                write(probe.name, probe)
        _write_lookups(runner, lookup_passes(tables), writer)
    runner.visit = None


def _write_lookups(runner: Runner, passes: list[list[int]], writer: DumpWriter) -> None:
    parts: dict[str, list[Array]] = defaultdict(list)

    def keep(tap: Tap, rows: Array) -> None:
        if rows.dtype.kind == "f" and len(rows) == len(passes[0]):
            parts[tap.name].append(projected(rows))

    runner.visit = keep
    for ids in passes:
        runner.enter(ids)
    for tap, own in parts.items():
        if len(own) == len(passes):
            writer.add(LOOKUPS, tap, np.concatenate(own))
