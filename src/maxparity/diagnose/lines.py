"""Finds the line of the op that a known cause concerns, and the line that calls a site."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from pathlib import Path

from maxparity.compare.match.cones import Cones
from maxparity.compare.match.sides import Sides
from maxparity.diagnose.prove import prove
from maxparity.records.evidence.catalogue import KnownMistake
from maxparity.records.evidence.coverage import Noted, Reported
from maxparity.records.evidence.hypothesis import Basis, Claim, Hypothesis, Line
from maxparity.records.evidence.operations import OfOps, OutsideThePort
from maxparity.records.graph import OpRow, SourceRow, Trace
from maxparity.records.sites import FUSED
from maxparity.records.taps import output_of
from maxparity.records.verdict import Frame, Source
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
    "expert_": ("grouped", "gather"),
    "_multiplier|logit_scale": (*_SCALE, "^add$"),
    "parallel_residual": ("^add$",),
}
_CLOSE = 0.02  # between a fitted value and the constant that it stands for


class Lines:
    def __init__(self, dump: Path, cones: Cones, sides: Sides) -> None:
        self.sides = sides
        self.cones, self.sources = cones, read_records(dump / SOURCES, SourceRow)
        trace = read_result(dump, Trace)
        self._adapter = {line.weight: self.sources[line.source] for line in trace.adapter_lines}
        self._unbuilt = trace.unbuilt

    def of(self, hypothesis: Hypothesis) -> list[Line]:
        """Name the op that its cause concerns, and the line that calls its module."""
        claim, ops, lines = hypothesis.claim, self.cones[hypothesis.tap], []
        if call := self.call(hypothesis.sites[0], [hypothesis.tap]):
            lines.append(Line(source=call, basis=Basis.CALL))
        if claim is None:
            return lines
        rows = [self.sources[op.source] for op in _concerned(claim, ops)]
        if source := as_source(max(rows, key=lambda row: row.is_own, default=None)):
            is_proved = prove(claim, hypothesis.proof, hypothesis.doubts)[0] == "confirmed"
            basis = Basis.HOLDS if is_proved and self._is_alone(claim, ops) else Basis.KIND
            lines.insert(0, Line(source=source, basis=basis))
        if isinstance(claim, KnownMistake) and claim.weights:
            return self._of_weight(claim.weights[0], ops, lines)
        return lines

    def of_unused(self, hypothesis: Hypothesis) -> list[Line]:
        """No op shows a fault that no probe meets. Wrong rows of a weight are the adapter's."""
        lines, adapter = [], as_source(self._adapter.get(""))
        if adapter and isinstance(hypothesis.claim, Reported) and hypothesis.claim.weights:
            lines.append(Line(source=adapter, basis=Basis.KIND))
        if call := self.call(hypothesis.sites[0]):
            lines.append(Line(source=call, basis=Basis.CALL))
        return lines

    def outside_the_port(self, taps: Iterable[str]) -> Iterator[Hypothesis]:
        """Name MAX's class at each tap that no line of the port leads to."""
        for tap in (tap for tap in taps if tap in self.cones.points):
            rows = [self.sources[op.source] for op in self.cones[tap]]
            if not self.cones.points[tap].glue:
                calls = (row.source for row in self.cones.rows(tap))
                rows += [self.sources[call] for call in calls if call is not None]
            name = rows[-1].module_class if rows else ""
            if name.startswith("max.") and not any(row.is_own for row in rows):
                seen = OutsideThePort(module_class=name, unbuilt=self._unbuilt)
                yield Hypothesis(tap=tap, observations=[seen])

    def source_of(self, op: OpRow) -> Source:
        return Source.model_validate(self.sources[op.source].model_dump())

    def reader(self, tap: str) -> Source | None:
        """Name the first line that reads a tap's value."""
        held = {row.value for row in self.cones.rows(tap)}
        reader = next((op for op in self.cones.ops if held.intersection(op.operands)), None)
        return as_source(self.sources[reader.source]) if reader else None

    def call(self, site: str, taps: Sequence[str] = ()) -> Source | None:
        """Return the line that calls the site's module or, between modules, the last op's.

        For a module that calls others, as attention does, it is the line that builds it.
        """
        points = self.cones.points
        for point in (points[tap] for tap in (*taps, output_of(site)) if tap in points):
            ops = [op for op in self.cones[point.tap] if not op.is_fixed]
            call = next((row.source for row in self.cones.taps.get(point.source, [])), None)
            if ops and (point.glue or call is None):
                return as_source(self.sources[ops[-1].source])
            if call is not None:
                return as_source(self.sources[call])
            # No op computes it, so the port has left something out before the value's next use.
            if reader := self.reader(point.tap):
                return reader
        return None

    def _is_alone(self, claim: Claim, ops: list[OpRow]) -> bool:
        """Say whether just one line holds the value that was fitted, or has the activation."""
        # A mixture has several MLPs, and the one activation that is there may be another's.
        is_plain = claim.cause == "activation" and not any("grouped" in op.kind for op in ops)
        found = _concerned(claim, ops) if is_plain else _holders(claim, ops)
        return len({(row.file, row.line) for row in map(self.source_of, found)}) == 1

    def _of_weight(self, name: str, ops: list[OpRow], others: list[Line]) -> list[Line]:
        """Put first the port's own line that uses the weight, or else its adapter's line."""
        lines, bound_as = others, ""
        if weight := self._weight_of(name, ops):
            use = Line(source=self.source_of(_first_use(weight, ops)), basis=Basis.HOLDS)
            lines, bound_as = [use, *others], weight.weight or ""
        # If no line of the adapter sets just this weight, its first line stands in.
        if not (adapter := as_source(self._adapter.get(bound_as) or self._adapter.get(""))):
            return lines
        if not (lines and self._runs_in_the_port(lines[0].source)):
            return [Line(source=adapter, basis=Basis.HOLDS), *others]
        at = OfOps.ADAPTER_LINE.of(file=adapter.file, line=adapter.line, text=adapter.text)
        seen = [Noted(remark=at)]
        return [lines[0].model_copy(update={"observations": seen}), *lines[1:]]

    def is_own(self, source: Source) -> bool:
        """Say whether a line is in one of the port's own files."""
        return any(row.is_own and row.file == source.file for row in self.sources)

    def _runs_in_the_port(self, source: Source) -> bool:
        """A line that only built one of MAX's own layers is not on the op's stack."""
        return self.is_own(source) and Frame(file=source.file, line=source.line) in source.stack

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


def _first_use(weight: OpRow, ops: list[OpRow]) -> OpRow:
    """Find the first op that brings the weight, or what is made of it, to the tokens."""
    made = set(weight.results)
    for op in (op for op in ops if made.intersection(op.operands)):
        if not op.is_fixed:
            return op
        made.update(op.results)
    return weight


def as_source(row: Source | None) -> Source | None:
    return Source.model_validate(row.model_dump()) if row and row.file else None


def _is_in(own: str, module: str) -> bool:
    """Say whether a port's weight has the name of that module, or of one that it is fused into."""
    parent, _, last = module.rpartition(".")
    fused = (f"{parent}.{whole}" for whole, parts in FUSED.items() if last in parts)
    return any(f".{name}." in f".{own}" for name in (module, *fused))


def _concerned(claim: Claim, ops: list[OpRow]) -> list[OpRow]:
    """Prefer an op of the cause's kind that holds the fitted value, then any op that holds it."""
    patterns = next((kinds for name, kinds in _KINDS.items() if re.search(name, claim.cause)), ())
    holders = list(_holders(claim, ops))
    # A sum between modules also rests on ops before its block. Those of its own come first.
    module = ops[-1].module if ops else None
    ops = sorted(ops, key=lambda op: op.module != module)
    of_kind = [[op for op in ops if _is_of_kind(op, pattern)] for pattern in patterns]
    choices = [*([op for op in found if op in holders] for found in of_kind), holders, *of_kind]
    return next(filter(None, choices), [])


def _is_of_kind(op: OpRow, pattern: str) -> bool:
    """An op that no token reaches also answers to "fixed" and its kind."""
    names = [op.kind, f"fixed {op.kind}"] if op.is_fixed else [op.kind]
    return any(re.search(pattern, name) for name in names)


def _holders(claim: Claim, ops: list[OpRow]) -> Iterator[OpRow]:
    """Yield the ops that take a fitted value, or its inverse, as an attribute or a constant."""
    fitted = claim.fitted if isinstance(claim, KnownMistake) else []
    values = [f.candidate for f in fitted if f.candidate not in (None, 0, 1, -1)]
    wanted = [number for value in values if value for number in (value, 1 / value)]
    constants: set[int] = set()
    for op in ops:
        holds = any(math.isclose(a, b, rel_tol=_CLOSE) for a in op.numbers for b in wanted)
        holds = holds or bool(constants.intersection(op.operands))
        if holds and op.kind in ("constant", "cast", "transfer", "broadcast_to", "reshape"):
            constants.update(op.results)
        elif holds:
            yield op
