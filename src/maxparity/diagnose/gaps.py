"""Gives a line to what a port leaves out, which has no op of its own."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import takewhile

from maxparity.compare.match.matching import is_within
from maxparity.diagnose.lines import Lines
from maxparity.records.evidence.hypothesis import Basis, Line, Observation
from maxparity.records.evidence.operations import LineNote, MissingBetween, OnTheLine
from maxparity.records.graph import OpRow
from maxparity.records.sites import module_of
from maxparity.records.taps import output_of
from maxparity.records.verdict import Frame, Source

_MOVES = "^(reshape|rebind|transfer|cast|transpose|slice|split|broadcast|shape_to)"


class Gaps:
    def __init__(self, lines: Lines) -> None:
        self._lines, self._sides = lines, lines.sides
        self._cones, self._sources = lines.cones, lines.sources

    def between(
        self, reader: Source, maker: Source | None, site: str, user: Source | None = None
    ) -> list[Line]:
        """Choose the function that has a value made and then goes on with it.

        `user` is the last to compute with the value.
        """
        call = self._lines.call(site)
        maker = maker or (call if user else None)  # no op of the site makes its input
        if not maker:  # then `reader` computes the site's result
            source, gap = self._beside(reader, call), MissingBetween(after=None, before=None)
        else:
            made, read = self._beside(maker, reader), self._beside(reader, maker)
            last = self._beside(user, maker) if user else read
            source = made if self._lines.is_own(made) > self._lines.is_own(read) else read
            after = _frame(made)
            gap = MissingBetween(
                after=after, before=after if after == _frame(read) else _frame(last)
            )
        line = Line(source=source, basis=Basis.DIVERGES, observations=[gap])
        return self.unused(site, seen=[gap] if gap.after != gap.before else []) or [line]

    def skipped(self, tap: str, site: str) -> list[Line]:
        """Where the port only moves a value past modules of the reference, it skips them."""
        point, cone = self._cones.points.get(tap), self._cones[tap]
        ops = [op for op in cone if not op.is_fixed]
        made = {value for op in ops for value in op.results}
        given = [(op, v) for op in ops for v in op.operands[:1] if v not in made]
        given = [(op, v) for op, v in given if v in self._cones.producers]
        if not (point and point.untapped and given) or any(op.weight for op in cone):
            return []
        reader, value = given[0]
        maker = self._cones.ops[self._cones.producers[value]]
        (line,) = self.between(self._lines.source_of(reader), self._lines.source_of(maker), site)
        seen = [OnTheLine(note=LineNote.NO_WEIGHT), *line.observations]
        return [line.model_copy(update={"observations": seen})]

    def unused(
        self, site: str, or_part: bool = False, seen: Sequence[Observation] = ()
    ) -> list[Line]:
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
                if is_part or self._computes_for_nothing(op):
                    dead.append(at)
        lines: dict[Frame, Source] = {}
        for at in dead:
            # The ops before and after it that count show in which function it is dropped.
            sides = [n for n in live if n < at][:1] + [n for n in live if n > at][-1:]
            source, *others = (self._sources[own[n].source] for n in (at, *sides))
            found = self._beside(source, max(others, key=partial(_shared, source), default=None))
            lines[_frame(found)] = found
        if len(lines) != 1:
            return []
        seen = [OnTheLine(note=LineNote.UNUSED), *seen]
        return [Line(source=lines.popitem()[1], basis=Basis.UNUSED, observations=seen)]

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


def _frame(source: Source) -> Frame:
    return Frame(file=source.file, line=source.line)
