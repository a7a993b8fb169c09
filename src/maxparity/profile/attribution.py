"""Gives each op's cost to the sublayer that it computes, and sums by site and by source line."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from maxparity.compare.match.cones import Cones
from maxparity.compare.match.sides import Sides
from maxparity.profile.peaks import Peak
from maxparity.profile.records import PHASES, LineCost, OpCost, Phase, SiteCost
from maxparity.records.graph import OpRow, SourceRow
from maxparity.records.sites import Point, family
from maxparity.records.verdict import Source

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


def longest(timed: Iterable[tuple[OpCost, float]]) -> float:
    """Devices work side by side, so the slowest sets the time."""
    seconds: dict[str, float] = defaultdict(float)
    for cost, own in timed:
        seconds[cost.device] += own
    return max(seconds.values(), default=0)


def by_site(costs: Sequence[OpCost], names: list[str], tokens: int, peak: Peak) -> list[SiteCost]:
    """`names` gives the order, and the sites that get a row even if all their ops are fused."""
    phases = [phase for phase in PHASES if any(cost.phase == phase for cost in costs)]
    groups: dict[tuple[Phase, str], list[OpCost]] = {(p, n): [] for p in phases for n in names}
    for cost in costs:
        groups.setdefault((cost.phase, cost.site), []).append(cost)
    return [
        SiteCost(
            site=site,
            phase=phase,
            tokens=tokens if phase == "prefill" else 1,
            uncounted=sorted({cost.kind for cost in own if not cost.is_counted}),
            **_totals(own, peak),
        )
        for (phase, site), own in groups.items()
    ]


def by_line(costs: Sequence[OpCost], sources: list[SourceRow], peak: Peak) -> list[LineCost]:
    """One line may build all of a port's layers, so it gets a row for each kind of site."""
    groups: dict[tuple[Phase, str, str, int], list[OpCost]] = defaultdict(list)
    for cost in (cost for cost in costs if cost.bytes):
        source = sources[cost.source]
        groups[cost.phase, family(cost.site), source.file, source.line].append(cost)
    lines = [
        LineCost(
            source=Source(file=file, line=line, text=sources[own[0].source].text),
            phase=phase,
            sites=list(dict.fromkeys(cost.site for cost in own)),
            **_totals(own, peak),
        )
        for (phase, _, file, line), own in groups.items()
    ]
    return sorted(lines, key=lambda line: (PHASES.index(line.phase), -line.least_seconds))


def _totals(costs: list[OpCost], peak: Peak) -> dict[str, Any]:
    return {
        "flops": sum(cost.flops for cost in costs),
        "bytes": sum(cost.bytes for cost in costs),
        "least_seconds": longest((cost, cost.least_seconds(peak)) for cost in costs),
    }
