"""Gives a line to what a port leaves out, which has no op of its own."""

import re
from collections import Counter
from functools import cached_property, partial
from itertools import takewhile

from maxparity.compare.match.matching import is_within
from maxparity.diagnose.lines import Lines, faults_near
from maxparity.records.graph import OpRow
from maxparity.records.results import Local
from maxparity.records.sites import module_of
from maxparity.records.taps import output_of
from maxparity.records.verdict import Finding, Source

UNUSED = "Nothing reads the value that the line shown computes."
WITHIN = "The reference does that in the midst of what the line shown computes."
AFTER = "What is missing belongs after the line shown."
_MOVES = "^(reshape|rebind|transfer|cast|transpose|slice|split|broadcast|shape_to)"


class Gaps:
    def __init__(self, lines: Lines) -> None:
        self._lines, self._sides = lines, lines.sides
        self._cones, self._sources = lines.cones, lines.sources

    def between(
        self, reader: Source, maker: Source | None, site: str, user: Source | None = None
    ) -> tuple[Source, list[str]]:
        """Choose the function that has a value made and then goes on with it, and say so.

        `user` is the last to compute with the value.
        """
        call = self._lines.call(site, [])
        maker = maker or (call if user else None)  # no op of the site makes its input
        if not maker:  # then `reader` computes the site's result
            source, told = self._beside(reader, call), AFTER
        else:
            made, read = self._beside(maker, reader), self._beside(reader, maker)
            last = self._beside(user, maker) if user else read
            source = made if self._is_own(made) > self._is_own(read) else read
            told = f"What is missing belongs between {_named(made)}, and {_named(last)}."
            told = WITHIN if _named(made) == _named(read) else told
        if unused := self.unused(site):
            return unused, [UNUSED, *({told} - {AFTER, WITHIN})]
        return source, [told]

    def place_skipped(self, finding: Finding, faults: list[Local]) -> Finding:
        """Where the port only moves a value past modules of the reference, it skips them."""
        for tap in [fault.tap for fault in faults_near(finding, faults)[:1]]:
            ops = [op for op in self._cones[tap] if not op.is_fixed]
            made = {value for op in ops for value in op.results}
            given = [(op, v) for op in ops for v in op.operands[:1] if v not in made]
            given = [(op, v) for op, v in given if v in self._cones.producers]
            has_weights = any(op.weight for op in self._cones[tap])
            if self._cones.points[tap].untapped and given and not has_weights:
                reader, value = given[0]
                maker = self._cones.ops[self._cones.producers[value]]
                read, made_at = (self._sources[op.source] for op in (reader, maker))
                source, told = self.between(read, made_at, finding.sites[0])
                evidence = ["No weight is used there.", *told, *finding.evidence]
                return finding.model_copy(update={"source": source, "evidence": evidence})
        return finding

    def unused(self, site: str, or_part: bool = False) -> Source | None:
        """Name the line of a site that computes a value which nothing reads, if just one does.

        With `or_part`, it may be a part that is cut from a value which is read.
        """
        name = self._sides.alignment.names.get(output_of(site), "")
        own = [op for op in self._cones.ops if name and is_within(op.module, module_of(name))]
        wanted = {row.value for row in self._cones.taps.get(name, [])}
        wanted |= {value for op in self._cones.ops if _keeps(op) for value in op.operands}
        wanted |= self._readers.keys() - {value for op in own for value in op.operands}
        live: list[int] = []
        dead: list[int] = []
        for at, op in reversed(list(enumerate(own))):
            if _keeps(op) or not wanted.isdisjoint(op.results):
                wanted.update(op.operands)
                live += [] if op.is_fixed else [at]
            elif self._readers.keys().isdisjoint(op.results):
                is_part = or_part and not op.is_fixed and _is_float(op)
                dead += [at] * (is_part or self._computes_for_nothing(op))
        lines: dict[str, Source] = {}
        for at in dead:
            # The ops before and after it that count show in which function it is dropped.
            sides = [n for n in live if n < at][:1] + [n for n in live if n > at][-1:]
            source, *others = (self._sources[own[n].source] for n in (at, *sides))
            found = self._beside(source, max(others, key=partial(_shared, source), default=None))
            lines[_named(found)] = found
        return next(iter(lines.values())) if len(lines) == 1 else None

    def _is_own(self, source: Source) -> bool:
        return any(row.is_own and row.file == source.file for row in self._sources)

    def _computes_for_nothing(self, op: OpRow) -> bool:
        """Follow it back through ops that only move a value, and have no other reader."""
        while re.search(_MOVES, op.kind) and op.operands:
            value = op.operands[0]
            if value not in self._cones.producers or self._readers[value] > 1:
                return False
            op = self._cones.ops[self._cones.producers[value]]
        return _is_float(op) and not op.is_fixed and not re.search(_MOVES, op.kind)

    @cached_property
    def _readers(self) -> Counter[int]:
        return Counter(value for op in self._cones.ops for value in op.operands)

    def _beside(self, source: Source, other: Source | None) -> Source:
        """Give a source by its outermost frame that the other does not share."""
        texts = next((row.texts for row in self._sources if row.stack == source.stack), [])
        shared = _shared(source, other) if other else 0
        at = next((at for at in reversed(range(len(texts) - shared)) if texts[at]), None)
        found = source.model_dump()
        if other and at is not None:
            found |= source.stack[at].model_dump() | {"text": texts[at]}
        return Source.model_validate(found)


def _is_float(op: OpRow) -> bool:
    """A size or a flag that nothing reads is common, and no mistake."""
    return any("float" in kind for kind in op.types)


def _keeps(op: OpRow) -> bool:
    """The buffers of a collective hold only its signals."""
    return op.has_state and "distributed." not in op.kind


def _shared(source: Source, other: Source) -> int:
    pairs = zip(source.stack[::-1], other.stack[::-1], strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _named(source: Source) -> str:
    return f"{source.file}, line {source.line}"
