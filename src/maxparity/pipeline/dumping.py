"""Dumps a candidate, whichever runner holds it."""

import logging
from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from maxparity.candidate.interface import Runner
from maxparity.candidate.opening import open_runner
from maxparity.candidate.options import DUMPED
from maxparity.compare.match.sketch import write_sketches
from maxparity.errors import raise_if_out_of_memory
from maxparity.pipeline.job import Job
from maxparity.records.config_values import plain_settings
from maxparity.records.plan import Candidate, Plan
from maxparity.records.probes import Probe, Tables
from maxparity.records.results import Generation
from maxparity.records.taps import LOGITS, Tap
from maxparity.store.dumps.forced_tokens import LOOKUPS, lookup_passes, steered_passes
from maxparity.store.dumps.sampling import CandidateSampler, projected, sample_size
from maxparity.store.dumps.tensors import Array, Dump, DumpWriter
from maxparity.store.layout import DECLARED, GENERATED, REPEAT, SETTINGS, TENSORS, WEIGHTS
from maxparity.store.tables import write_records

LONGEST_PROMPT = 128  # tokens: a longer one costs seconds, for what is only an illustration
FURTHER = 8  # tokens past the first difference

_log = logging.getLogger(__name__)


class Extent(NamedTuple):
    """What a dump holds beyond the rows that it always keeps."""

    tables: Tables
    whole: Collection[str] = ()  # taps of which it keeps every row

    @classmethod
    def of(cls, job: Job) -> Self:
        """Every token of the probes, and tokens for every weight."""
        return cls(job.health.tables)

    @classmethod
    def of_probes(cls, job: Job, whole: Collection[str] = ()) -> Self:
        return cls(Tables(vocabulary=cls.of(job).tables.vocabulary), whole)


_KEPT_ROWS = Extent(Tables())


def dump_candidate(
    job: Job, candidate: Candidate, probes: list[Probe], folder: Path, extent: Extent = _KEPT_ROWS
) -> None:
    with open_runner(job.runner, candidate, DUMPED, job.widened, is_tapped=True) as runner:
        dump(runner, probes, folder, extent)


def runs_twice(plan: Plan) -> bool:
    """Stored tensors are of a real run, and another checkpoint may have been rounded already."""
    candidate, is_same = plan.candidate, plan.candidate.model.files == plan.reference.model.files
    return candidate.backend == "torch" and candidate.needs_exact and is_same and not plan.baseline


def add_exact(
    candidate: Candidate, probes: list[Probe], folder: Path, scratch: Path, extent: Extent
) -> None:
    """Put a PyTorch candidate's run in float32 in its dump's place, and keep that as declared."""
    from maxparity.candidate.pytorch.float32 import StayInFloat32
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
    _write_generations(runner, [] if hasattr(runner, "embed") else probes, folder)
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
        # The first probe runs again, to expose races and stale state.
        for name, probe in [*((probe.name, probe) for probe in probes), (REPEAT, probes[0])]:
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


def _write_generations(runner: Runner, probes: list[Probe], folder: Path) -> None:
    """Write the greedy text up to where it leaves the reference's. One text runs on past that."""
    dump, found, is_shown = Dump(folder / TENSORS), [], False
    for probe in probes:
        first, ids = len(probe.prompt_ids), []
        for step, wanted in enumerate(probe.continuation):
            logits = dump.row(probe.name, LOGITS, first - 1 + step)
            if logits is None:
                break
            ids.append(int(logits.argmax()))
            if ids[-1] != wanted:
                break
        if ids and ids != probe.continuation and first <= LONGEST_PROMPT and not is_shown:
            is_shown = True
            room = min(FURTHER, len(probe.continuation) - len(ids))
            ids += _continue(runner, probe.prompt_ids + ids, room)
        found.append(Generation(probe=probe.name, ids=ids))
    write_records(folder / GENERATED, found)


def _continue(runner: Runner, ids: list[int], tokens: int) -> list[int]:
    more: list[int] = []
    try:
        with ExitStack() as stack:
            handle = runner.open(ids)
            stack.callback(runner.close, handle)
            for _ in range(tokens):
                more.append(int(runner.forward([handle]).logits[0].argmax()))
                runner.advance(handle, more[-1])
    except Exception:  # a broken decode step must not cost the dump
        raise_if_out_of_memory()
        _log.exception("The candidate could not continue its text")
    return more
