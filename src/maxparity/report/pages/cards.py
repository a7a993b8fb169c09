"""A finding as a page shows it."""

import re
from dataclasses import dataclass

from maxparity.records.sites import overlap
from maxparity.records.verdict import Finding
from maxparity.report.command import Command
from maxparity.report.next_steps import for_finding
from maxparity.report.pages.excerpts import Excerpt, excerpt
from maxparity.report.privacy import Scrubber
from maxparity.report.tap_table import Row
from maxparity.verdict.run_results import Evidence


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
    number: int, finding: Finding, evidence: Evidence, rows: list[Row], scrub: Scrubber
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
        command=for_finding(finding, evidence, scrub),
        excerpts=_excerpts(finding, evidence, scrub),
    )


def _worst_row(finding: Finding, rows: list[Row]) -> Row | None:
    faulty = [row for row in rows if row.is_fault]
    own = [row for row in faulty if row.local.site in finding.sites]
    own = own or [row for row in faulty if any(overlap(row.local.site, s) for s in finding.sites)]
    return max(own, key=lambda row: row.local.error / row.local.limit, default=None)


def _excerpts(
    finding: Finding, evidence: Evidence, scrub: Scrubber
) -> tuple[Excerpt | None, Excerpt | None]:
    if finding.status == "unexplained" or finding.condition:  # its lines only call the module
        return None, None
    candidate, reference = evidence.plan.candidate, evidence.plan.reference
    port = [candidate.port.snapshot.parent] if candidate.port else []
    return (
        excerpt(finding.source, [*port, *candidate.environment.paths], scrub),
        excerpt(finding.reference_source, reference.environment.paths, scrub),
    )
