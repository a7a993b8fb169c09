"""Judges a dump by each way in which it was computed.

A traced graph or a PyTorch candidate with 16-bit values is computed twice. The exact run decides
wherever it can, since its limits are far tighter, and the other adds what only rounding brings.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from maxparity.compare.judge.comparison import compare_sides
from maxparity.compare.judge.local import Judged, judge_replay
from maxparity.compare.judge.replicas import inputs_apart
from maxparity.compare.match.cones import Cones
from maxparity.compare.match.sides import Sides, sides_of
from maxparity.compare.measure.accumulated import accumulate
from maxparity.compare.measure.floor import FLOAT4_RULE, LOCAL_RULES, Rule
from maxparity.compare.measure.sightings import SeenRow
from maxparity.records.base import Arithmetic
from maxparity.records.evidence.checks import OfLayers
from maxparity.records.evidence.coverage import Reach, Reported
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.evidence.unused_weights import WeightFault, failed_weights
from maxparity.records.graph import OpRow, SourceRow
from maxparity.records.probes import Probe
from maxparity.records.results import FAULTY, Comparison, Concern
from maxparity.records.sites import family
from maxparity.reference.replay.isolated import Replay
from maxparity.reference.replay.rerouting import reroute
from maxparity.reference.runner import ReferenceModel
from maxparity.store.layout import DECLARED, GRAPH, SOURCES
from maxparity.store.tables import read_records


@dataclass(frozen=True)
class Evaluation:
    sides: Sides
    replay: Replay
    rule: Rule | None = None  # in place of its arithmetic's

    def judge(self) -> list[Judged]:
        rule = self.rule or LOCAL_RULES[self.sides.arithmetic]
        return judge_replay(self.sides.replayed, self.replay, rule)


class Evaluations:
    def __init__(
        self,
        model: ReferenceModel,
        dumps: tuple[Path, Path],
        probes: list[Probe],
        arithmetic: Arithmetic,
        given: Mapping[str, str],
    ) -> None:
        """`dumps` are the reference's and the candidate's. `given` is the user's map of modules."""
        is_float4 = model.quantisation and model.quantisation.format == "nvfp4"

        def evaluation(sides: Sides) -> Evaluation:
            rule = FLOAT4_RULE if is_float4 and sides.arithmetic == arithmetic else None
            return Evaluation(sides, Replay(model, sides.candidate, probes, sides.arithmetic), rule)

        reference, dump = dumps
        self._model, self._arithmetic, self._dump = model, arithmetic, dump
        self.first = evaluation(sides_of(reference, dump, arithmetic, given))
        self.cones = Cones(dump, self.first.sides.replayed) if (dump / GRAPH).exists() else None
        self.declared = None
        if (dump / DECLARED).exists():
            self.declared = evaluation(Sides(reference, dump / DECLARED, arithmetic, given))

    @cached_property
    def concerns(self) -> dict[str, list[Concern]]:
        if not self.cones:
            return {"unknown_ops": [], "read_ops": [], "faulty_kernels": [], "rounding": []}
        concerns = self.cones.concerns
        return {
            "unknown_ops": concerns(self._as_unknown),
            "read_ops": concerns(lambda op: op.kind if op.evidence == "read" else None),
            "faulty_kernels": concerns(lambda op: op.kernel_fault),
            "rounding": concerns(lambda op: op.rounding) if self.declared else [],
        }

    def judge(self) -> list[Judged]:
        return self._judge()[0]

    def _judge(self) -> tuple[list[Judged], list[Concern]]:
        """Also return the roundings at whose points the exact evaluation fails, and is excused."""
        judged = self.first.judge()
        differing = {j.local.tap for j in judged if j.local.state == "fault"}
        if self.declared:
            declared = {j.local.tap: _changed(j, is_declared=True) for j in self.declared.judge()}
            judged = _merged(judged, declared, self._taps("rounding"))
            # A PyTorch candidate as declared is the one that really runs.
            noisy = {tap for tap, j in declared.items() if j.local.too_noisy and not self.cones}
            judged = [_changed(j, too_noisy=True) if j.local.tap in noisy else j for j in judged]
        unknown = self._taps("unknown_ops")
        judged = [_changed(j, state="unjudged") if j.local.tap in unknown else j for j in judged]
        excused = differing - unknown
        rounding = [self._among(concern, excused) for concern in self.concerns["rounding"]]
        return self._until_apart(judged), [concern for concern in rounding if concern.taps]

    def _among(self, concern: Concern, taps: set[str]) -> Concern:
        points = [p for p in self.first.sides.replayed if p.tap in taps and p.tap in concern.taps]
        sites = list(dict.fromkeys(point.site for point in points))
        return Concern(what=concern.what, taps=[point.tap for point in points], sites=sites)

    def _until_apart(self, judged: list[Judged]) -> list[Judged]:
        """Once the devices differ, no one value is the candidate's, so nothing can be replayed."""
        sides, faulty = self.first.sides, {j.local.tap for j in judged if j.local.state == "fault"}
        is_split = self.cones and len({gpu for op in self.cones.ops for gpu in op.gpus}) > 1
        # A module may rightly take partial sums, and add them up itself.
        found = (a for a in inputs_apart(sides) if a.after[0].tap in faulty) if is_split else ()
        if not (apart := next(iter(found), None)):
            return judged
        taps = [j.local.tap for j in judged]
        at = taps.index(apart.after[0].tap)
        if at and judged[at - 1].local.glue and judged[at - 1].local.state == "fault":
            at -= 1  # a block's output has shown it already
        site = apart.before[-1].site if apart.before else apart.module
        block = sides.reference.sites[site].parent or site
        first = _changed(judged[at], site=block, glue=True, is_apart=True)
        return [*judged[:at], first, *(_changed(j, state="unjudged") for j in judged[at + 1 :])]

    def compare(self, folder: Path) -> Comparison:
        judged, rounding = self._judge()
        # Past a rounding that is meant, the exact evaluation inherits more than float32's noise.
        sides = (self.declared if self.declared and rounding else self.first).sides
        comparison = compare_sides(sides, judged, folder)
        changes: dict[str, Any] = self.concerns | {"rounding": rounding}
        changes["wrong_weights"] = scales = self._wrong_scales()
        changes["reached"] = [*map(_unreached, rounding), *failed_weights(scales)]
        if comparison.logits:
            declared = (self.declared or self.first).sides
            is_open = comparison.logits_within_noise or (
                sides is declared and not comparison.faults
            )
            changes["logits_within_noise"] = is_open and self._logits_agree(declared)
        return comparison.model_copy(update=changes)

    def _logits_agree(self, sides: Sides) -> bool:
        point = sides.alignment.points[-1]
        pairs = sides.pairs(point)
        row, tokens = accumulate(point.tap, pairs, sides.reference.limiter(point.tap, pairs))
        if row.within_noise or not sides.reference.flips:
            return row.within_noise
        for probe, (start, actual, _) in pairs.items():
            error, limit = (tokens[name][tokens["probe"] == probe] for name in ("error", "limit"))
            off = np.flatnonzero(error > limit).tolist()
            seen = [SeenRow(start + at, actual[at : at + 1][0], limit[at]) for at in off]
            if seen and not self._is_reproduced(sides, probe, seen):
                return False
        return True

    def _is_reproduced(self, sides: Sides, probe: str, seen: list[SeenRow]) -> bool:
        """Say whether other experts at near-ties give the reference those rows."""
        (ids,) = (own.ids for own in self.first.replay.probes if own.name == probe)
        chosen = sides.candidate.chosen_experts(probe)
        return set(reroute(self._model, self._arithmetic, ids, seen, chosen)) == {"reproduced"}

    def _wrong_scales(self) -> list[Hypothesis]:
        kinds: dict[str, list[Concern]] = defaultdict(list)
        for concern in self.cones.concerns(lambda op: op.wrong_scale) if self.cones else ():
            kinds[family(concern.sites[0])].append(concern)
        return [
            Hypothesis(
                sites=list(dict.fromkeys(site for concern in alike for site in concern.sites)),
                claim=Reported(
                    cause="activation_scale",
                    what=WeightFault.WRONG_ACTIVATION_SCALE.of(does=alike[0].what),
                ),
            )
            for alike in kinds.values()
        ]

    def _as_unknown(self, op: OpRow) -> str | None:
        if not op.failure:
            return op.kind if op.evidence == "unknown" else None
        at = self._sources[op.source]
        return (
            f"{op.kind} with the operands that it gets at {at.file}, line {at.line} ({op.failure})"
        )

    @cached_property
    def _sources(self) -> list[SourceRow]:
        return read_records(self._dump / SOURCES, SourceRow)

    def _taps(self, concern: str) -> set[str]:
        return {tap for found in self.concerns[concern] for tap in found.taps}


def _merged(exact: list[Judged], declared: Mapping[str, Judged], rounded: set[str]) -> list[Judged]:
    merged: list[Judged] = []
    is_excused = False
    for own in reversed(exact):
        other = declared.get(own.local.tap, own)
        # What the next point undoes, only to rounding, is as undecided as that point.
        is_excused &= other.local.state == "equivalent"
        is_excused = own.local.state == "fault" and (is_excused or own.local.tap in rounded)
        adds = other.local.state in FAULTY and own.local.state == "ok"
        merged.append(other if is_excused or adds else own)
    return merged[::-1]


def _unreached(rounding: Concern) -> Reach:
    why = OfLayers.HIDDEN_BY_ROUNDING.of(sites=rounding.sites, what=rounding.what)
    return Reach(aspect="layers", state="unreached", why=why)


def _changed(judged: Judged, **changes: Any) -> Judged:
    return replace(judged, local=judged.local.model_copy(update=changes))
