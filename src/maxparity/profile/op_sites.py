"""Gives each op of a traced graph the sublayer of the reference that it computes."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from maxparity.compare.match.cones import Cones
from maxparity.compare.match.sides import Sides
from maxparity.profile.records import OpCost
from maxparity.records.graph import OpRow
from maxparity.records.sites import Point

OTHER = "other"  # the site of the ops of a graph that has no tap


class OpSites:
    def __init__(self, sides: Sides, dump: Path) -> None:
        self.sites = sides.reference.sites
        self.weights: Counter[str] = Counter()  # how many values the weights of each site hold
        self._found: dict[tuple[str, tuple[int, ...]], str] = {}
        self.names: list[str] = []
        cones = Cones(dump, sides.alignment.points)
        for point in sides.alignment.points:
            self.names.append(site := self._sublayer(point))
            for op in cones[point.tap]:
                self._found.setdefault(_identity(op), site)
                self.weights[site] += _values(op) if op.weight else 0

    def place(self, costs: Iterable[OpCost]) -> list[OpCost]:
        return [c.model_copy(update={"site": self._found.get(_identity(c), OTHER)}) for c in costs]

    def _sublayer(self, point: Point) -> str:
        """A residual sum or an allreduce goes with the sublayer that it follows."""
        site = self.sites.get(point.site)
        is_between = site is not None and site.level == "block" and not point.untapped
        return self.names[-1] if is_between and point.glue and self.names else point.site


def _identity(op: OpRow | OpCost) -> tuple[str, tuple[int, ...]]:
    """Each trace of one port numbers its values alike."""
    return op.kind, tuple(op.results or op.operands)


def _values(op: OpRow) -> int:
    dims = op.types[0].partition("[")[2].partition("]")[0]
    return math.prod(map(int, re.findall(r"\d+", dims)))
