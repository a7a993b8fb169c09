"""Sums the costs of ops by site and by source line."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from maxparity.profile.records import PHASES, LineCost, OpCost, Peak, Phase, SiteCost
from maxparity.records.graph import SourceRow
from maxparity.records.sites import family
from maxparity.records.verdict import Source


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
