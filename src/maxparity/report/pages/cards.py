"""A finding as a page shows it, with the functions around its lines of source."""

import ast
import re
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from maxparity.records.sites import overlap
from maxparity.records.verdict import Finding, Source
from maxparity.report.command import Command
from maxparity.report.next_steps import for_finding
from maxparity.report.privacy import Scrubber
from maxparity.report.tap_table import Row
from maxparity.verdict.run_results import RunResults

AROUND = 20  # lines on each side of the marked one


@dataclass(frozen=True)
class Excerpt:
    source: Source
    lines: dict[int, str]

    @property
    def is_private(self) -> bool:
        return not self.source.is_public


@dataclass(frozen=True)
class Card:
    number: int
    finding: Finding
    lead: str  # the first sentence of its detail
    rest: str
    row: Row | None  # its worst tap
    command: Command | None
    excerpts: tuple[Excerpt | None, Excerpt | None]  # the candidate's, then the reference's

    @property
    def has_view(self) -> bool:
        return bool(self.finding.computations) or any(self.excerpts)


def card_of(
    number: int, finding: Finding, run: RunResults, rows: list[Row], scrub: Scrubber
) -> Card:
    lead, *rest = re.split(r"(?<=\w\.|\)\.) (?=[A-Z\d])", finding.detail, maxsplit=1)
    if finding.cause == "unknown":  # its detail begins with figures
        lead, rest = "No known cause explains this difference.", [finding.detail]
    return Card(
        number=number,
        finding=finding,
        lead=lead,
        rest="".join(rest),
        row=None if finding.condition else _worst_row(finding, rows),
        command=for_finding(finding, run, scrub),
        excerpts=_excerpts(finding, run, scrub),
    )


def _worst_row(finding: Finding, rows: list[Row]) -> Row | None:
    faulty = [row for row in rows if row.is_fault]
    own = [row for row in faulty if row.local.site in finding.sites]
    own = own or [row for row in faulty if any(overlap(row.local.site, s) for s in finding.sites)]
    return max(own, key=lambda row: row.local.error / row.local.limit, default=None)


def _excerpts(
    finding: Finding, run: RunResults, scrub: Scrubber
) -> tuple[Excerpt | None, Excerpt | None]:
    if finding.status == "unexplained" or finding.condition:  # its lines only call the module
        return None, None
    candidate, reference = run.plan.candidate, run.plan.reference
    port = [candidate.port.snapshot.parent] if candidate.port else []
    return (
        _excerpt(finding.source, [*port, *candidate.environment.paths], scrub),
        _excerpt(finding.reference_source, reference.environment.paths, scrub),
    )


def _excerpt(source: Source | None, roots: Iterable[Path], scrub: Scrubber) -> Excerpt | None:
    """Take only a file that still has the line as it ran."""
    if source is None:
        return None
    for root in roots:
        # That side's Python may be newer than this one.
        with suppress(OSError, IndexError, SyntaxError):
            text = decode_source((root / source.file).read_bytes())
            lines = text.split("\n")
            if scrub(lines[source.line - 1].strip()[:300]) == source.text:
                first, last = _function_around(text, source.line)
                shown = textwrap.dedent("\n".join(map(scrub, lines[first - 1 : last])))
                return Excerpt(source, dict(enumerate(shown.split("\n"), first)))
    return None


def _function_around(text: str, line: int) -> tuple[int, int]:
    functions = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef))
    spans = ((node.lineno, node.end_lineno or node.lineno) for node in functions)
    first, last = max((s for s in spans if s[0] <= line <= s[1]), default=(line, line))
    return max(first, line - AROUND), min(last, line + AROUND)
