"""What the terminal shows at the end of a run: the table, and last the verdict."""

import re
import sys

from maxparity.checks.evidence import Evidence
from maxparity.records.naming import name_sites
from maxparity.records.verdict import Verdict
from maxparity.report.history import Changes
from maxparity.report.tap_table import HEADINGS, main_rows
from maxparity.store.layout import REPORT_HTML

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def format_table(headings: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    lines = [
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for first, *rest in (headings, *rows)
    ]
    return "\n".join(lines) + "\n"


def render_terminal(evidence: Evidence, verdict: Verdict, changes: Changes | None) -> str:
    lines = []
    if rows := main_rows(evidence):
        lines.append(format_table(HEADINGS, [row.cells for row in rows]))
    lines += [f"{r.name}: {r.state}" for r in evidence.subchecks]
    lines += [f"not checked: {gap.check}. {gap.reason}" for gap in verdict.not_checked]
    lines += [f"note: {note}" for note in verdict.notes]
    for label, reused in (("ran", False), ("reused", True)):
        if stages := [stage for stage in evidence.entries if evidence.reused(stage) == reused]:
            lines.append(f"{label}: {', '.join(stages)}")
    lines += [f"report: {evidence.plan.out / REPORT_HTML}", ""]
    for finding in verdict.findings:
        where = f"{name_sites(finding.sites)}: " if finding.sites else ""
        lines += [f"{where}{finding.cause} ({finding.status})"]
        if source := finding.source:
            lines += [f"  {source.file}, line {source.line}", f"    {source.text}"]
        lines.append(f"  {finding.detail}")
        lines += [f"  - {line}" for line in finding.evidence] + [f"  Next: {finding.fix}", ""]
    if changes:
        lines += [f"{label.lower()}: {'; '.join(f)}" for label, f in changes.groups.items()]
    if verdict.findings:
        lines.append(f"reproduce: {verdict.reproduce}")
    lines.append(f"checked: {', '.join(f'{k} {state}' for k, state in verdict.checked.items())}")
    lines.append(f"verdict: {verdict.verdict}. {verdict.summary}")
    return printable("\n".join(lines))


def printable(text: str) -> str:
    """Replace control characters, and what the terminal's encoding lacks."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return _CONTROL.sub("\ufffd", text).encode(encoding, "replace").decode(encoding)
