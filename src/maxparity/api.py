"""Opens a finished run from Python. It imports neither MAX nor PyTorch.

run = open_run("results")
run.tensor("candidate", "layers.7.mlp:out", probe="short")  # NumPy, [tokens, width]
"""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Literal

from maxparity.compare.sides import Sides, sides_of
from maxparity.errors import InputError
from maxparity.plan.config import user_path
from maxparity.records.base import RunnerName
from maxparity.records.plan import Finished
from maxparity.records.probes import Probe
from maxparity.records.verdict import Verdict
from maxparity.stages.route import as_seen
from maxparity.store import layout
from maxparity.store.entries import MANIFEST, Entry, Manifest
from maxparity.store.tables import read_records
from maxparity.store.tensors import Array, Dump
from maxparity.workflow.folder import RunFolder

__all__ = ["Run", "Side", "open_run"]

Side = Literal["reference", "candidate"]
_BASE_OF = {name: base for base, name in layout.TRACED_AS.items()}


class Run:
    def __init__(self, finished: Finished, verdict: Verdict) -> None:
        self.plan, self.verdict = finished.plan, verdict
        self._stages = as_seen(finished.keys)

    @property
    def runner(self) -> RunnerName:
        """Say what made the candidate's dump: `traced`, `compiled` or `torch`."""
        manifest = Manifest.model_validate_json((self.entry("dump_max") / MANIFEST).read_bytes())
        return manifest.runner or (
            "torch" if self.plan.candidate.backend == "torch" else "compiled"
        )

    @cached_property
    def probes(self) -> list[Probe]:
        return read_records(self.entry("check_reference") / layout.PROBES, Probe)

    def taps(self, side: Side) -> list[str]:
        """List one side's taps under its own names."""
        return self._dump(side).taps()

    def tensor(self, side: Side, tap: str, probe: str = "short") -> Array:
        """Return a read-only [tokens, width] array. The reference's names work on both sides."""
        dump, alignment = self._dump(side), self._sides.alignment
        if side == "candidate" and not dump.has(probe, tap):
            tap = alignment.names.get(tap) or alignment.sources.get(tap, tap)
        return dump.read(probe, tap)

    def entry(self, stage: str) -> Path:
        """Return the folder of a stage's entry, after checking it against its manifest."""
        if stage not in self._stages:
            raise InputError(f"This run has no stage '{stage}'. It has: {', '.join(self._stages)}.")
        entry = Entry(self.plan.store, _BASE_OF.get(stage, stage), self._stages[stage])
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


def open_run(out: str | PathLike[str] = "results") -> Run:
    """Open the run whose outputs are in the folder `out`."""
    folder = RunFolder(user_path(str(out)))
    if not (folder.out / layout.VERDICT).is_file() or not (folder.work / layout.FINISHED).is_file():
        raise InputError(
            f"{folder.out} holds no finished run. Run the workflow, or name its 'out'."
        )
    finished = Finished.model_validate_json((folder.work / layout.FINISHED).read_bytes())
    return Run(finished, Verdict.model_validate_json((folder.out / layout.VERDICT).read_bytes()))
