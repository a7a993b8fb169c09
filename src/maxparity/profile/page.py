"""What profile.html shows."""

from collections import defaultdict
from dataclasses import dataclass

from maxparity.profile.records import PHASES, Phase, Profile, SiteCost, duration
from maxparity.records.sites import family, name_sites
from maxparity.records.verdict import Verdict
from maxparity.report.command import Command
from maxparity.report.pages.render import render_html
from maxparity.report.wording import has_right_graph, headline

MOST_LINES = 10


@dataclass(frozen=True)
class Bar:
    """The sites of one kind, in all layers."""

    name: str
    least: float
    measured: float | None


def render_profile(profile: Profile, verdict: Verdict, steps: list[Command]) -> str:
    phases = {phase: [row for row in profile.sites if row.phase == phase] for phase in PHASES}
    context = {
        "profile": profile,
        "verdict": verdict,
        "headline": headline(verdict),
        "is_right": verdict.verdict == "parity" or has_right_graph(verdict),
        "phases": {phase: rows for phase, rows in phases.items() if rows},
        "bars": {phase: _bars(rows) for phase, rows in phases.items()},
        "kernels": {phase: _kernels(profile, phase) for phase in PHASES},
        "most_lines": MOST_LINES,
        "steps": steps,
        "duration": duration,
        "amount": _amount,
        "name_sites": name_sites,
    }
    return render_html("profile", context)


def _bars(rows: list[SiteCost]) -> list[Bar]:
    groups: dict[str, list[SiteCost]] = defaultdict(list)
    for row in rows:
        groups[family(row.site)].append(row)
    bars = [
        Bar(
            name=name_sites(row.site for row in own),
            least=sum(row.least_seconds for row in own),
            measured=sum(row.seconds or 0 for row in own) or None,
        )
        for own in groups.values()
    ]
    return sorted(bars, key=lambda bar: -bar.least)


def _kernels(profile: Profile, phase: Phase) -> list[tuple[str, int, float]]:
    """Give each name of a compiled op, how often it ran and its time, the longest first."""
    times: dict[str, list[float]] = defaultdict(list)
    for kernel in profile.measured.kernels if profile.measured else ():
        if kernel.phase == phase:
            times[kernel.name].append(kernel.seconds)
    return sorted(((n, len(own), sum(own)) for n, own in times.items()), key=lambda row: -row[2])


def _amount(number: int, unit: str) -> str:
    power = min((len(str(number)) - 1) // 3, 5)
    return f"{number / 1000**power:.4g} {' kMGTP'[power].strip()}{unit}"
