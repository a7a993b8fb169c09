"""What the terminal shows at the end of a run: the table, and last the verdict."""

import re
from io import StringIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from maxparity.records.naming import name_sites
from maxparity.records.verdict import Verdict
from maxparity.report.evidence import Evidence
from maxparity.report.history import Changes
from maxparity.report.table import HEADINGS, main_rows
from maxparity.store.layout import REPORT_HTML

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def format_table(headings: list[str], rows: list[list[str]]) -> str:
    table = Table(box=None, pad_edge=False, padding=(0, 1))
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left", no_wrap=True)
    for row in rows:
        table.add_row(*map(Text, row))
    buffer = StringIO()
    Console(file=buffer, width=400, color_system=None).print(table)
    return buffer.getvalue()


def render_terminal(evidence: Evidence, verdict: Verdict, changes: Changes | None) -> str:
    lines = []
    if rows := main_rows(evidence):
        lines.append(format_table(HEADINGS, [row.cells for row in rows]))
    lines += [f"{r.name}: {r.state}" for r in evidence.ladder.rungs] if evidence.ladder else []
    lines += [f"note: {note}" for note in verdict.notes]
    for label, reused in (("ran", False), ("reused", True)):
        if stages := [stage for stage in evidence.entries if evidence.reused(stage) == reused]:
            lines.append(f"{label}: {', '.join(stages)}")
    lines += [f"report: {evidence.plan.out / REPORT_HTML}", ""]
    for finding in verdict.findings:
        where = f"{name_sites(finding.sites)}: " if finding.sites else ""
        lines += [f"{where}{finding.cause} ({finding.status})", f"  {finding.detail}"]
        lines += [f"  - {line}" for line in finding.evidence] + [f"  Next: {finding.fix}", ""]
    if changes:
        lines += [f"{label.lower()}: {'; '.join(f)}" for label, f in changes.groups.items()]
    lines.append(f"verdict: {verdict.verdict}. {verdict.summary}")
    return _CONTROL.sub("\ufffd", "\n".join(lines))
