"""Looks for repairs while the traced model runs, and holds each to every probe."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from torch import Tensor

from maxparity.candidate.rows import gather_shards, token_rows
from maxparity.candidate.traced.runner import TracedModel
from maxparity.compare.match.cones import Cones
from maxparity.diagnose.repairs.region import Region, Write, journalled
from maxparity.diagnose.repairs.search import FaultySite, Repair, search
from maxparity.graph.data import Op, identity_of
from maxparity.graph.evaluator import Pass, StopEvaluation
from maxparity.records.diagnosis import RepairTask
from maxparity.records.evidence.coverage import Noted
from maxparity.records.evidence.hypothesis import (
    Basis,
    Doubt,
    Hypothesis,
    Line,
    Proof,
    Reason,
    Search,
)
from maxparity.records.evidence.operations import PLAIN, ChangeMends, OfOps
from maxparity.records.graph import Stack
from maxparity.records.probes import Probe
from maxparity.records.verdict import Source
from maxparity.store.dumps.tensors import Array, Dump

_OPS = "max/graph/"  # the frames that make an op, which say nothing of the model


class _Look(NamedTuple):
    """What one probe shows of a site."""

    repairs: list[Repair]
    is_complete: bool  # else the search ran out of work, and there may be others
    not_finite: list[tuple[Op, bool]]  # the op that first gives such a value, and if it has state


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

    def search(self, task: RepairTask) -> Iterator[Hypothesis]:
        first, limits = task.faults[0], task.limits
        looks: list[_Look] = []
        searched = next(probe for probe in self._probes if probe.name == task.probe)
        self._visit(
            searched, {first.seen_at: first.limit}, lambda _, site: looks.append(self._look(site))
        )
        if not looks:
            return
        (look,) = looks
        yield from (self._not_finite(first.tap, *found) for found in look.not_finite)
        mended = self._on_every_probe(look.repairs, limits)
        is_sure = look.is_complete and any(
            repair.change.oddness <= PLAIN and taps == limits.keys()
            for repair, taps in mended.items()
        )
        for fault in task.faults:
            if lines := [self._line(r) for r, taps in mended.items() if fault.seen_at in taps]:
                claimed = Hypothesis(
                    tap=fault.tap,
                    sites=fault.sites,
                    search=Search.REPAIRS,
                    claim=ChangeMends(),
                    proof=Proof(excess=task.excess),
                    doubts=[] if is_sure else [Doubt(reason=Reason.OTHER_CHANGE)],
                    lines=lines,
                )
                # A cause that has a name needs only its line.
                yield claimed if task.needs_a_cause else Hypothesis(tap=fault.tap, lines=lines)

    def _look(self, site: FaultySite) -> _Look:
        op = site.region.first_not_finite()
        not_finite = [(op, site.region.has_state(op))] if op else []
        return _Look(*search(site, self._stack_of, self._numbers), not_finite)

    def _on_every_probe(
        self, repairs: list[Repair], limits: Mapping[str, float]
    ) -> dict[Repair, set[str]]:
        """Give each repair the taps that it mends. Drop those that fail at the first."""
        first, mended = next(iter(limits)), {repair: set(limits) for repair in repairs}
        passed: set[tuple[Repair, str]] = set()

        def hold(tap: str, site: FaultySite) -> None:
            for repair in (repair for repair, taps in mended.items() if tap in taps):
                ops = repair.call_site.ops(site.region.ops, self._stack_of)
                if site.is_mended(ops, repair.change):
                    passed.add((repair, tap))

        for probe in self._probes:
            if mended:
                passed.clear()
                self._visit(probe, limits, hold)
                kept = (repair for repair in mended if (repair, first) in passed)
                mended = {r: {tap for tap in mended[r] if (r, tap) in passed} for r in kept}
        return mended

    def _line(self, repair: Repair) -> Line:
        change, source = repair.change, self._source(repair.op, repair.call_site.stack[-1])
        return Line(
            source=source, basis=Basis.MENDS, oddness=change.oddness, observations=[change.edit]
        )

    def _not_finite(self, tap: str, op: Op, reads_a_buffer: bool) -> Hypothesis:
        source = self._source(op, self._stack_of(op)[0])
        if not reads_a_buffer:
            return Hypothesis(tap=tap, lines=[Line(source=source, basis=Basis.NOT_FINITE)])
        line = Line(source=source, basis=Basis.READS_BUFFER)
        seen = Noted(remark=OfOps.READS_A_BUFFER.of(file=source.file, line=source.line))
        return Hypothesis(tap=tap, lines=[line], observations=[seen])

    def _source(self, op: Op, frame: tuple[str, int]) -> Source:
        row = self._model.tracer.sources.from_frame(op.source, frame)
        return Source.model_validate(row.model_dump())

    def _stack_of(self, op: Op) -> Stack:
        return self._stacks[op.source]

    def _visit(
        self, probe: Probe, limits: Mapping[str, float], visit: Callable[[str, FaultySite], None]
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
                        visit(tap, FaultySite(region, rows, target, limits[tap]))
                    left.remove(tap)
                if not left:
                    raise StopEvaluation

            run.before, run.after = before, after

        with journalled() as writes, self._model.watching(watch):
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
