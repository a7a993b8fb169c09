"""What report.html and report.md show."""

import base64
import hashlib
from collections import defaultdict
from dataclasses import dataclass
from importlib.resources import files

from maxparity.records.diagnosis import AuditRow
from maxparity.records.sites import Match, family, name_sites
from maxparity.records.verdict import Verdict
from maxparity.report import wording
from maxparity.report.command import Command
from maxparity.report.history import Changes
from maxparity.report.next_steps import for_run
from maxparity.report.pages.cards import card_of
from maxparity.report.pages.heat import heat_data
from maxparity.report.pages.plot import depth_chart
from maxparity.report.pages.render import render, render_html
from maxparity.report.pages.texts import texts_of
from maxparity.report.privacy import Scrubber
from maxparity.report.provenance import what_ran
from maxparity.report.tap_table import (
    PAGE_HEADINGS,
    PLAIN_HEADINGS,
    all_rows,
    main_rows,
    plain_cells,
)
from maxparity.verdict.run_results import Evidence


@dataclass(frozen=True)
class Pages:
    html: str
    markdown: str
    bundled_html: str  # of the port's code, it has only the lines that the findings name


def render_pages(
    evidence: Evidence, verdict: Verdict, changes: Changes | None, scrub: Scrubber
) -> Pages:
    rows = all_rows(evidence)
    cards = [card_of(*pair, evidence, rows, scrub) for pair in enumerate(verdict.findings)]
    script = files("maxparity.report").joinpath("templates/report.js").read_text("utf-8")
    context = {
        "verdict": verdict,
        "headline": wording.headline(verdict, evidence.generates),
        "why": wording.why_it_matters(verdict, evidence.generates),
        "checks": wording.checks(evidence.generates),
        "statuses": wording.STATUSES,
        "cards": cards,
        "next": for_run(evidence.plan, verdict, scrub),
        "reproduce": Command("", verdict.reproduce or ""),
        "audit": _grouped_weights(evidence.diagnosis.weights) if evidence.diagnosis else [],
        "evidence": evidence,
        "changes": changes,
        "diagnosis": evidence.diagnosis,
        "headings": PAGE_HEADINGS,
        "plain_headings": PLAIN_HEADINGS,
        "rows": rows,
        "main_rows": main_rows(evidence, [card.row for card in cards if card.row]),
        "baseline_rows": list(map(plain_cells, evidence.baseline.taps))
        if evidence.baseline
        else [],
        "chart": depth_chart(rows),
        "heat": evidence.shown and rows and heat_data(evidence.shown.folder, rows, evidence.probes),
        "script": script,
        "script_digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "texts": texts_of(evidence) if evidence.generates else [],
        "matches": _grouped(evidence.matches),
        "provenance": {label: scrub(text) for label, text in what_ran(evidence).items()},
        "port": verdict.provenance and verdict.provenance.port,
        "name_sites": name_sites,
        "counted": wording.counted,
        "repr": repr,
        "shows_port": True,
    }
    html, markdown = render("report", context)
    has_code = any(found.is_private for card in cards for found in card.excerpts if found)
    if has_code and not evidence.plan.config.get("audit_port"):
        return Pages(html, markdown, render_html("report", context | {"shows_port": False}))
    return Pages(html, markdown, html)


def _grouped_weights(rows: list[AuditRow]) -> list[tuple[str, str, bool]]:
    """Return the weights of each kind of difference, the difference, and whether it is a fault."""
    groups: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for row in rows:
        groups[row.difference, row.at_fault].append(row.weight)
    return [(name_sites(names), *kind) for kind, names in groups.items()]


def _grouped(matches: list[Match]) -> list[tuple[str, str, str]]:
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for match in matches:
        candidate = " to ".join(map(family, match.candidate.split(" to ")))
        groups[family(match.reference), candidate, match.how].append(match.reference)
    return [(name_sites(sites), candidate, how) for (_, candidate, how), sites in groups.items()]
