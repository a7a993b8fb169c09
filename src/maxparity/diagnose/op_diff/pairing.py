"""Runs a module of the reference on the input that the candidate's tape begins with."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from maxparity.compare.match.matching import is_within
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.metrics import relative_error
from maxparity.diagnose.op_diff.frequencies import first_other_frequency, frequency_formulas
from maxparity.diagnose.op_diff.pair import Criterion, Pair
from maxparity.records.results import Local
from maxparity.records.tape import TABLES
from maxparity.records.verdict import Formula, Source
from maxparity.reference.load.hooks import hidden_of, with_hidden
from maxparity.reference.load.routing import ExpertChoice, ForceChoice
from maxparity.reference.replay.calls import RecordedCalls
from maxparity.reference.replay.isolated import Replay
from maxparity.reference.replay.rerun import Rerun
from maxparity.reference.replay.tape import Tape, tensors_in
from maxparity.reference.replay.unfused_attention import OpenAttention

LIMIT = 2.0**-14  # of an exact run whose noise was not measured: 64 of float32's least floors
TOLERANCES = (1e-5, 2e-4)  # within which two values are the same, by how large the fault is
WRONG_CHOICE = 1e3  # limits


class Pairing:
    def __init__(self, modules: list[str], sides: Sides, replay: Replay, tapes: Path) -> None:
        self._sides, self._runner, self._tapes = sides, replay.runner, tapes
        self.probes = [probe.name for probe in sorted(replay.probes, key=lambda p: len(p.ids))]
        self._calls = RecordedCalls(modules, sides, replay)

    def frequency_line(self, site: str) -> Source | None:
        """Name the line at which a traced graph's RoPE frequencies leave the reference's."""
        if not (folder := self._tapes / site / TABLES).exists():
            return None
        return first_other_frequency(self._runner.model, Tape.load(folder), self._calls.locate)

    def frequency_formulas(self) -> list[Formula]:
        return frequency_formulas(self._runner.model, self._calls.locate)

    def opener(self, site: str, fault: Local) -> Callable[[str], Pair]:
        """Return what gives that module's pair on a probe."""
        module = copy.deepcopy(self._runner.structure.modules[site]).float()
        sites = self._sides.reference.sites.values()
        experts = max(other.experts for other in sites if is_within(other.name, site))
        is_measured = self._sides.arithmetic == "float32" and not fault.glue
        limit = fault.widest if is_measured else LIMIT

        def open_pair(probe: str) -> Pair:
            tape = Tape.load(self._tapes / site / probe)
            recorded = self._calls.of(site, probe)["float32"]
            forces = experts and "ids" in tape.ends and fault.role != "ids"

            def call(hidden: Tensor) -> Tensor:
                args, kwargs = with_hidden(recorded, hidden)
                choosing = ExpertChoice(experts, tape.ends["ids"].numpy()) if forces else None
                with ForceChoice(choosing) if choosing else nullcontext(), OpenAttention():
                    output = module(*args, **kwargs)
                return next(tensors_in(output))

            # After its last block a graph may go on with the last token alone.
            *batch, _, width = hidden_of(recorded).shape
            given = tape.ends["in"].reshape(*batch, -1, width)
            rerun = Rerun(call, given, self._calls.locate)
            if fault.role == "ids":
                return Pair(rerun, tape, _same_experts(rerun, tape.ends["ids"]), TOLERANCES[1] / 4)
            criterion = Criterion(None, partial(_excess, tape.ends["out"], limit))
            size = criterion.excess([rerun.output]) * limit
            # Where the fault does not show, no value needs to be told from a faulty one.
            tolerance = min(max(size / 32, TOLERANCES[0]), TOLERANCES[1]) if size > limit else None
            return Pair(rerun, tape, criterion, tolerance or TOLERANCES[1])

        return open_pair


def _excess(target: Tensor, limit: float, found: list[Tensor]) -> float:
    rows = found[0].reshape(len(target), -1).numpy()
    return float(relative_error(target.numpy(), rows).max()) / limit


def _same_experts(rerun: Rerun, chosen: Tensor) -> Criterion:
    """Every router ends in a top-k."""
    pairs = zip(rerun.tape.operations, rerun.tape.values, strict=True)
    *_, place = (
        operation.place
        for operation, value in pairs
        if operation.name == "topk" and value is not None and not value.is_floating_point()
    )

    def excess(found: list[Tensor]) -> float:
        own = found[0].reshape(len(chosen), -1)
        return 0 if torch.equal(own.sort().values, chosen.long().sort().values) else WRONG_CHOICE

    return Criterion(place, excess)
