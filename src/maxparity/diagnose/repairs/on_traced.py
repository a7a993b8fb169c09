"""Looks for repairs while the traced model runs, and holds each to every probe."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from unittest.mock import patch

from torch import Tensor

from maxparity.candidate.rows import gather_shards, token_rows
from maxparity.candidate.traced.runner import TracedModel
from maxparity.compare.match.cones import Cones
from maxparity.diagnose.repairs.call_sites import Spot
from maxparity.diagnose.repairs.changes import Change
from maxparity.diagnose.repairs.region import Region, Write, journalled
from maxparity.diagnose.repairs.search import Mend, Site, search
from maxparity.graph.data import Op, identity_of
from maxparity.graph.evaluator import Pass
from maxparity.records.graph import Stack
from maxparity.records.probes import Probe
from maxparity.records.repairs import Repair, Repairs, RepairTask
from maxparity.records.verdict import Source
from maxparity.store.dumps.tensors import Array, Dump

_OPS = "max/graph/"  # the frames that make an op, which say nothing of the model


class _AllSeen(BaseException):
    """Ends a pass after the last site of interest."""


class Repairer:
    def __init__(
        self,
        model: TracedModel,
        cones: Cones,
        probes: Sequence[Probe],
        targets: Dump,
        numbers: Collection[float],
    ) -> None:
        """`targets` has what the reference gives at each tap, for the candidate's own inputs."""
        self._model, self._cones, self._targets, self._numbers = model, cones, targets, numbers
        self._probes = sorted(probes, key=lambda probe: len(probe.ids))
        self._stacks = [
            tuple(frame for frame in stack if _OPS not in frame[0])
            for stack in model.tracer.sources.stacks()
        ]

    def repairs(self, task: RepairTask) -> Repairs:
        first, found = next(iter(task.limits)), list[Mend]()
        seen: dict[str, Any] = {"is_complete": False}

        def look(_: str, site: Site) -> None:
            if op := site.region.first_not_finite():
                seen["not_finite"] = self._source(op, self._stack_of(op)[0])
                seen["reads_a_buffer"] = site.region.has_state(op)
            changes, seen["is_complete"] = search(site, self._stack_of, self._numbers)
            found.extend(changes)

        searched = next(probe for probe in self._probes if probe.name == task.probe)
        self._visit(searched, {first: task.limits[first]}, look)
        mended = {repair: set(task.limits) for repair in found}
        for probe in self._probes:
            if not (mended := {repair: taps for repair, taps in mended.items() if first in taps}):
                break
            passed: dict[str, set[Mend]] = {}
            self._visit(probe, task.limits, partial(self._hold, mended, passed))
            mended = {r: {t for t in taps if r in passed.get(t, ())} for r, taps in mended.items()}
        kept = [self._record(*repair, taps) for repair, taps in mended.items() if first in taps]
        return Repairs(task=task, found=kept, **seen)

    def _hold(
        self,
        mended: Mapping[Mend, set[str]],
        passed: dict[str, set[Mend]],
        tap: str,
        site: Site,
    ) -> None:
        passed[tap] = {
            (spot, op, change)
            for (spot, op, change), taps in mended.items()
            if tap in taps and site.is_mended(spot.ops(site.region.ops, self._stack_of), change)
        }

    def _record(self, spot: Spot, op: Op, change: Change, taps: set[str]) -> Repair:
        source = self._source(op, spot.stack[-1])
        return Repair(says=change.says, source=source, oddness=change.oddness, taps=sorted(taps))

    def _source(self, op: Op, frame: tuple[str, int]) -> Source:
        row = self._model.tracer.sources.from_frame(op.source, frame)
        return Source.model_validate(row.model_dump())

    def _stack_of(self, op: Op) -> Stack:
        return self._stacks[op.source]

    def _visit(
        self, probe: Probe, limits: Mapping[str, float], visit: Callable[[str, Site], None]
    ) -> None:
        """Run a probe, and stop at the end of each tap's ops."""
        left = {tap for tap in limits if self._targets.has(probe.name, tap)}

        def watch(run: Pass) -> None:
            regions = {tap: region for tap in left if (region := self._region(run, tap, writes))}

            def before(_: Pass, op: Op) -> None:
                for region in regions.values():
                    region.before(run, op)

            def after(_: Pass, op: Op) -> None:
                for tap in [tap for tap, region in regions.items() if region.ends_with(op)]:
                    rows = partial(self._rows, tap, len(probe.ids))
                    target, region = self._targets.read(probe.name, tap), regions.pop(tap)
                    with region.opened(run):
                        visit(tap, Site(region, rows, target, limits[tap]))
                    left.remove(tap)
                if not left:
                    raise _AllSeen

            run.before, run.after = before, after

        state = self._model.state
        with journalled() as writes, patch.object(state, "watch", watch), suppress(_AllSeen):
            self._model.prefill(probe.ids)

    def _region(self, run: Pass, tap: str, writes: list[Write]) -> Region | None:
        """Return None in a graph that does not compute the tap."""
        body = run.evaluator.graph.body
        results = [row.value for row in self._cones.rows(tap)] or list(body.results[:1])
        wanted = {identity_of(row) for row in self._cones[tap]}
        ops = [op for op in body.ops if identity_of(op) in wanted]
        made = {value for op in ops for value in op.results}
        return Region(run, ops, results, writes) if made.issuperset(results) else None

    def _rows(self, tap: str, tokens: int, results: list[Tensor]) -> Array:
        point, own = self._cones.points[tap], self._cones.rows(tap)
        values = [(row.tap, result.numpy()) for row, result in zip(own, results, strict=False)]
        if results[0].shape[-1] >= point.width:  # then shards that differ are parts of a sum
            values += [
                (shard._replace(role="in"), rows) for shard, rows in values if shard.role == "out"
            ]
        found = token_rows(gather_shards(values), tokens)
        rows = next((rows for _, rows in found), results[0].numpy())
        return rows.reshape(-1, rows.shape[-1])[:, point.first_column :][:, : point.width]
