"""Gives a finding its line of source: that of the op which its cause concerns."""

import math
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path

from maxparity.compare.match.cones import Cones
from maxparity.compare.match.fused import FUSED
from maxparity.compare.match.sides import Sides
from maxparity.records.graph import OpRow, SourceRow, Trace
from maxparity.records.results import Local
from maxparity.records.sites import overlap
from maxparity.records.taps import output_of
from maxparity.records.verdict import Finding, Frame, Source
from maxparity.store.layout import SOURCES
from maxparity.store.tables import read_records, read_result

_ATTENTION = ("mha|mla", "softmax")
# A table that was computed outside the graph first shows where its rows are gathered.
_ROTATION = ("rope", "^(cos|sin)$", "^gather$")
_FREQUENCIES = ("^fixed pow$", "^fixed exp$", "^(cos|sin)$", "rope", "^gather$")
_ACTIVATION = ("gelu|silu|relu", "^(sigmoid|tanh|erf)$")
_NORM = ("norm", "sqrt", "reduce.mean")
_SCALE = ("^(mul|div)$",)
# By a pattern for causes: the kinds of op that they concern, the most telling first.
_KINDS: dict[str, tuple[str, ...]] = {
    "rope_(theta|scaling|partial)": _FREQUENCIES,
    "rope_(offset|precision)": ("^range$", *_ROTATION),
    "rope_": _ROTATION,
    "attention_softcap|logit_softcap": ("tanh", *_ATTENTION),
    "attention_|causal_mask|sliding_window|gqa_order": _ATTENTION,
    "qkv_clip": ("^(min|max)$",),
    "qk_norm|norm_": _NORM,
    "activation|gating": _ACTIVATION,
    "router_renormalisation": ("reduce.add", "top_k"),
    "rout|correction_bias": ("top_k",),
    "expert_order": ("grouped", "gather"),
    "_multiplier|logit_scale": (*_SCALE, "^add$"),
    "parallel_residual": ("^add$",),
}
_CLOSE = 0.02  # between a fitted value and the constant that it stands for


class Lines:
    def __init__(self, dump: Path, cones: Cones, sides: Sides) -> None:
        self.sides = sides
        self.cones, self.sources = cones, read_records(dump / SOURCES, SourceRow)
        adapted = read_result(dump, Trace).adapter_lines
        self._adapter = {line.weight: self.sources[line.source] for line in adapted}

    def place(self, finding: Finding, faults: list[Local]) -> Finding:
        site, near = finding.sites[0], faults_near(finding, faults)
        ops = [op for fault in near for op in self.cones[fault.tap]]
        weight = self._weight_of(finding.weights[0], ops) if finding.weights else None
        concerned = [self._reader(weight, ops)] if weight else _concerned(finding, ops)
        rows = [self.sources[op.source] for op in concerned]
        row = next((row for row in rows if row.is_own), rows[0] if rows else None)
        row = row or self.call(site, [fault.tap for fault in near])
        evidence = finding.evidence
        if finding.weights and (adapter := self._adapter_line(weight)):
            if row is None or not _runs_in_the_port(row):
                row = adapter
            else:
                line = f"The adapter is at {adapter.file}, line {adapter.line}: {adapter.text}"
                evidence = [*evidence, line]
        return finding.model_copy(update={"source": as_source(row), "evidence": evidence})

    def is_sure(self, finding: Finding, faults: list[Local]) -> bool:
        """Say whether just one line holds the value that was fitted, or has the activation."""
        ops = [op for fault in faults_near(finding, faults) for op in self.cones[fault.tap]]
        # A mixture has several MLPs, and the one activation that is there may be another's.
        is_plain = finding.cause == "activation" and not any("grouped" in op.kind for op in ops)
        found = _concerned(finding, ops) if is_plain else _holders(finding, ops)
        lines = {(self.sources[op.source].file, self.sources[op.source].line) for op in found}
        return finding.status == "confirmed" and len(lines) == 1

    def call(self, site: str, taps: list[str]) -> SourceRow | None:
        """Return the line that calls the site's module or, between modules, the last op's."""
        points = self.cones.points
        own = [point.tap for point in points.values() if point.tap == output_of(site)]
        for point in (points[tap] for tap in (*taps, *own) if tap in points):
            ops = [op for op in self.cones[point.tap] if not op.is_fixed]
            calls = [row.source for row in self.cones.taps.get(point.source, [])]
            if ops and (point.glue or not calls or calls[0] is None):
                return self.sources[ops[-1].source]
            if calls and calls[0] is not None:
                return self.sources[calls[0]]
            # No op computes it, so the port has left something out before the value's next use.
            held = {row.value for row in self.cones.taps.get(point.source, [])}
            if reader := next((op for op in self.cones.ops if held & set(op.operands)), None):
                return self.sources[reader.source]
        return None

    def _weight_of(self, weight: str, ops: list[OpRow]) -> OpRow | None:
        """Find the op that holds a weight of the reference's, or None if that would be a guess."""
        name, held = self._bound_name(weight), {op.weight: op for op in ops if op.weight}
        own = [other for other in held if _is_in(other, name.rpartition(".")[0])]
        if not own:  # it is then the one module whose weights are none of the checkpoint's
            known = {other.rpartition(".")[0] for other in self.sides.identified}
            own = [other for other in held if other.rpartition(".")[0] not in known]
            if len({re.sub(r"\.\d+\b", "", other.rpartition(".")[0]) for other in own}) != 1:
                return None
        return held[max(own, key=lambda other: SequenceMatcher(None, name, other).ratio())]

    def _bound_name(self, weight: str) -> str:
        """Give the port's name for a weight, by the content of any weight of the same module."""
        module, _, leaf = weight.rpartition(".")
        if any(name.rpartition(".")[0] == module for name in self.sides.sketches[1]):
            return weight  # a weight that is bound in another's place would mislead
        for name, parts in self.sides.identified.items():
            if any(part.rpartition(".")[0] == module for part in parts):
                return f"{name.rpartition('.')[0]}.{leaf}"
        return weight

    def _adapter_line(self, weight: OpRow | None) -> SourceRow | None:
        names = [name for name in self._adapter if name and weight and weight.weight == name]
        return self._adapter.get(names[0] if names else "")

    @staticmethod
    def _reader(weight: OpRow, ops: list[OpRow]) -> OpRow:
        """Find the first op that brings the weight, or what is made of it, to the tokens."""
        made = set(weight.results)
        for op in (op for op in ops if made.intersection(op.operands)):
            if not op.is_fixed:
                return op
            made.update(op.results)
        return weight


def faults_near(finding: Finding, faults: list[Local]) -> list[Local]:
    """Return those of its first site that has any. One with no tap has none."""
    for site in finding.sites:
        near = [fault for fault in faults if fault.site == site]
        if near := near or [fault for fault in faults if overlap(fault.site, site)]:
            return near
    return []


def as_source(row: SourceRow | None) -> Source | None:
    return Source.model_validate(row.model_dump()) if row and row.file else None


def _runs_in_the_port(row: SourceRow) -> bool:
    """A line that only built one of MAX's own layers is not on the op's stack."""
    return row.is_own and Frame(file=row.file, line=row.line) in row.stack


def _is_in(own: str, module: str) -> bool:
    """Say whether a port's weight has the name of that module, or of one that it is fused into."""
    parent, _, last = module.rpartition(".")
    fused = (f"{parent}.{whole}" for whole, parts in FUSED.items() if last in parts)
    return any(f".{name}." in f".{own}" for name in (module, *fused))


def _concerned(finding: Finding, ops: list[OpRow]) -> list[OpRow]:
    """Prefer an op of the cause's kind that holds the fitted value, then any op that holds it."""
    patterns = next((kinds for name, kinds in _KINDS.items() if re.search(name, finding.cause)), ())
    holders = list(_holders(finding, ops))
    # A sum between modules also rests on ops before its block. Those of its own come first.
    module = ops[-1].module if ops else None
    ops = sorted(ops, key=lambda op: op.module != module)
    of_kind = [[op for op in ops if _is_of_kind(op, pattern)] for pattern in patterns]
    choices = [*([op for op in found if op in holders] for found in of_kind), holders, *of_kind]
    return next(filter(None, choices), [])


def _is_of_kind(op: OpRow, pattern: str) -> bool:
    """An op that no token reaches also answers to "fixed" and its kind."""
    return any(re.search(pattern, name) for name in (op.kind, f"fixed {op.kind}" * op.is_fixed))


def _holders(finding: Finding, ops: list[OpRow]) -> Iterator[OpRow]:
    """Yield the ops that take a fitted value, or its inverse, as an attribute or a constant."""
    values = [f.candidate for f in finding.fitted if f.candidate not in (None, 0, 1, -1)]
    wanted = [number for value in values if value for number in (value, 1 / value)]
    constants: set[int] = set()
    for op in ops:
        holds = any(math.isclose(a, b, rel_tol=_CLOSE) for a in op.numbers for b in wanted)
        holds = holds or bool(constants.intersection(op.operands))
        if holds and op.kind in ("constant", "cast", "transfer", "broadcast_to", "reshape"):
            constants.update(op.results)
        elif holds:
            yield op
