"""Which ops of a traced graph compute each point from the points before it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from maxparity.records.graph import OpRow
from maxparity.records.results import Concern
from maxparity.records.sites import Point
from maxparity.records.taps import TapRow
from maxparity.store.layout import GRAPH, TAPS
from maxparity.store.tables import read_records


class Cones:
    def __init__(self, dump: Path, points: Sequence[Point]) -> None:
        self.ops = read_records(dump / GRAPH, OpRow)
        self.taps: dict[str, list[TapRow]] = defaultdict(list)
        for row in read_records(dump / TAPS, TapRow):
            # A dump keeps one call of a module that runs on the last token and on all of them.
            for name in {row.tap.name, row.tap._replace(step=1).name}:
                self.taps[name].append(row)
        self.points = {point.tap: point for point in points}
        self.producers = {value: at for at, op in enumerate(self.ops) for value in op.results}
        self._cones: dict[str, set[int]] = {}
        self._stops: set[int] = set()
        self._writers = {at for at, op in enumerate(self.ops) if op.has_state}
        for point in points:
            values = [row.value for row in self.rows(point.tap)]
            self._cones[point.tap] = self._behind(values)
            self._stops.update(values if point.width else ())
        self._assign_rest()

    def __getitem__(self, tap: str) -> list[OpRow]:
        return [self.ops[at] for at in sorted(self._cones.get(tap, ()))]

    def concerns(self, what: Callable[[OpRow], str | None]) -> list[Concern]:
        """Group the points by what is said of their ops."""
        said = [what(op) for op in self.ops]
        taps: dict[str, list[str]] = defaultdict(list)
        for tap, cone in self._cones.items():
            for text in sorted(filter(None, {said[at] for at in cone})):
                taps[text].append(tap)
        return [
            Concern(what=text, taps=found, sites=list({self.points[t].site: 0 for t in found}))
            for text, found in taps.items()
        ]

    def rows(self, tap: str) -> list[TapRow]:
        """Return the values, one for each shard, that hold a point."""
        source = self.points[tap].source
        rows = self.taps.get(source, [])
        sources = (other.source for other in self.points.values() if rows)
        is_repeated = any(other.startswith(f"{rows[0].site}#") for other in sources)
        return [row for row in rows if not is_repeated or row.tap.name == source]

    def _behind(self, values: list[int]) -> set[int]:
        cone: set[int] = set()
        pending = [self.producers.get(value) for value in values if value not in self._stops]
        while pending:
            if (at := pending.pop()) is None or at in cone:
                continue
            cone.add(at)
            op = self.ops[at]
            pending += [self.producers.get(v) for v in op.operands if v not in self._stops]
            if op.has_state:  # it may read what any earlier op wrote to a buffer
                # They and it are this point's, and so no later point's.
                own = {n for n in self._writers if n <= at and self.ops[n].graph == op.graph}
                pending += own
                self._writers -= own
        return cone

    def _assign_rest(self) -> None:
        """The logits follow from all that is left. Another graph may feed any point."""
        claimed = set().union(*self._cones.values())
        tapped = {self.ops[at].graph for at in claimed}
        rest = set(range(len(self.ops))) - claimed
        unknown = {at for at in rest if self.ops[at].evidence == "unknown"}
        for cone in self._cones.values():
            cone.update(at for at in unknown if self.ops[at].graph not in tapped)
        for cone in list(self._cones.values())[-1:]:
            cone.update(rest)
