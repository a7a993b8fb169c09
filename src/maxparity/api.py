"""Opens a finished run or its audit bundle, and fixes a port. It imports neither MAX nor PyTorch.

run = open_run("results")
run.tensor("candidate", "layers.7.mlp:out", probe="short")  # NumPy, [tokens, width]
"""

from contextlib import closing
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq

from maxparity.compare.match.sides import Sides, sides_of
from maxparity.errors import InputError
from maxparity.fix.loop import ROUNDS, Fix
from maxparity.pipeline.workers.pool import ProcessPool
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.pipeline.workflow.guessing import replayed_tap
from maxparity.plan.settings.config import parse_config
from maxparity.plan.trust import vetted
from maxparity.records.base import RunnerName
from maxparity.records.plan import Finished
from maxparity.records.probes import Probe
from maxparity.records.verdict import Verdict
from maxparity.report.bundle.opened import Bundle
from maxparity.store import layout, migrations
from maxparity.store.bundle import unpack
from maxparity.store.dumps.tensors import Array, Dump
from maxparity.store.entries import Entry, entries_of
from maxparity.store.files import user_path
from maxparity.store.tables import read_records

__all__ = ["Bundle", "Fix", "Run", "Side", "fix", "open_bundle", "open_run"]

Side = Literal["reference", "candidate"]
_METRICS = ("local", "local_tokens", "accumulated", "accumulated_tokens", "logit_tokens", "matches")
# Where a model was compiled with taps, a stage's usual name stands for the compiled model's entry.
_COMPILED_AND_TRACED = {
    "validate_comparator": ("validate_compiled", "validate_traced"),
    "dump_max": ("dump_compiled", "dump_traced"),
    "compare": ("compare_compiled", "compare_traced"),
    "bisect": ("bisect_compiled", "bisect_traced"),
}


class Run:
    def __init__(self, finished: Finished, verdict: Verdict) -> None:
        self.plan, self.verdict = finished.plan, verdict
        self._stages = _by_public_name(entries_of(finished))

    @property
    def runner(self) -> RunnerName:
        """Say what made the candidate's dump: `traced`, `compiled` or `torch`."""
        return "compiled" if "dump_compiled" in self._stages else self.plan.runner

    @cached_property
    def probes(self) -> list[Probe]:
        return read_records(self.entry("check_reference") / layout.PROBES, Probe)

    def taps(self, side: Side) -> list[str]:
        """List one side's taps under its own names."""
        return self._dump(side).taps()

    def tensor(self, side: Side, tap: str, probe: str = "short") -> Array:
        """Return a read-only [tokens, width] array. The reference's names work on both sides."""
        dump, alignment = self._dump(side), self._sides.alignment
        reference = self._dump("reference")
        count = reference.slot(probe, tap).rows if reference.has(probe, tap) else 0
        if side == "candidate" and not dump.has(probe, tap):
            tap = alignment.names.get(tap) or alignment.sources.get(tap, tap)
        return dump.read(probe, tap)[-count:]  # the same tokens on both sides

    def metrics(self, name: str = "local") -> pa.Table:
        """Return one of compare's tables. docs/tables.md describes their columns."""
        if name not in _METRICS:
            raise InputError(f"There is no table '{name}'. There are: {', '.join(_METRICS)}.")
        return pq.ParquetFile(self.entry("compare") / f"{name}.parquet").read()

    def replayed(self, tap: str, probe: str = "short") -> Array:
        """Return what the reference gives at a tap when it is fed the candidate's own input.

        This is not stored, so the reference is loaded in its own interpreter and run once.
        """
        self._dump("reference").slot(probe, tap)  # a misspelt name is refused at once
        stages = ("check_reference", "dump_reference", "dump_max")
        entries = {stage: self.entry(stage) for stage in stages}
        with closing(ProcessPool(looks_ahead=False)) as pool:
            return replayed_tap(pool, vetted(self.plan), entries, tap, probe)

    def entry(self, stage: str) -> Path:
        """Return the folder of a stage's entry, after checking it against its manifest."""
        if stage not in self._stages:
            raise InputError(f"This run has no stage '{stage}'. It has: {', '.join(self._stages)}.")
        entry = self._stages[stage]
        if not entry.verify():
            raise InputError(f"{entry.path} is no longer in the store. Run the workflow again.")
        return entry.path

    @cached_property
    def _sides(self) -> Sides:
        arithmetic = self.plan.candidate.arithmetic
        folders = self.entry("dump_reference"), self.entry("dump_max")
        return sides_of(*folders, arithmetic, self.plan.alignment)

    def _dump(self, side: Side) -> Dump:
        if side not in ("reference", "candidate"):
            raise InputError(f"The side is '{side}'. Expected 'reference' or 'candidate'.")
        return self._sides.reference.tensors if side == "reference" else self._sides.candidate.dump


def _by_public_name(entries: dict[str, Entry]) -> dict[str, Entry]:
    named = dict(entries)
    for usual, (compiled, traced) in _COMPILED_AND_TRACED.items():
        if compiled in entries:
            named[usual] = entries[compiled]
            if usual in entries:
                named[traced] = entries[usual]
    return named


def open_run(out: str | PathLike[str] = "results") -> Run:
    """Open the run whose outputs are in the folder `out`."""
    folder = RunFolder(user_path(str(out)))
    if not (folder.out / layout.VERDICT).is_file() or not (folder.work / layout.FINISHED).is_file():
        raise InputError(
            f"{folder.out} holds no finished run. Run the workflow, or name its 'out'."
        )
    finished = migrations.load_json(Finished, (folder.work / layout.FINISHED).read_bytes())
    verdict = migrations.load_json(Verdict, (folder.out / layout.VERDICT).read_bytes())
    return Run(finished, verdict)


def open_bundle(path: str | PathLike[str]) -> Bundle:
    """Open an audit.zip, after checking every digest. Nothing is written and nothing is run."""
    return Bundle(*unpack(user_path(str(path))))


def fix(*, write: bool = False, rounds: int = ROUNDS, **settings: object) -> Fix:
    """Do what `maxparity fix` does. `settings` are config keys, and no config file is read."""
    # It imports Snakemake, which opening a run does not need.
    from maxparity.fix.port import fix_port  # noqa: PLC0415

    values = {key: fspath(v) if isinstance(v, PathLike) else v for key, v in settings.items()}
    return fix_port(parse_config(values), rounds, write)
