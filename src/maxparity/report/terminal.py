"""What the terminal shows at the end of a run: the table, and last the verdict."""

import re
import sys
from collections.abc import Callable

from maxparity.records.plan import Plan
from maxparity.records.sites import name_sites
from maxparity.records.verdict import Finding, Verdict
from maxparity.report.command import Command, apply_command
from maxparity.report.history import Changes
from maxparity.report.next_steps import for_finding
from maxparity.report.patches import patch_lines
from maxparity.report.tap_table import HEADINGS, all_rows, main_rows
from maxparity.store.layout import FIX_PATCH, REPORT_HTML
from maxparity.verdict.run_results import RunResults

Render = Callable[[RunResults, Verdict, Changes | None], str]

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def format_table(headings: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    lines = [
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for first, *rest in (headings, *rows)
    ]
    return "\n".join(lines) + "\n"


def render_terminal(run: RunResults, verdict: Verdict, changes: Changes | None) -> str:
    lines = []
    if rows := main_rows(all_rows(run)):
        lines.append(format_table(HEADINGS, [row.cells for row in rows]))
    lines += [f"{r.name}: {r.state}" for r in verdict.subchecks]
    lines += [f"not checked: {gap.check}. {gap.reason}" for gap in verdict.not_checked]
    lines += [f"note: {note}" for note in verdict.notes]
    for label, reused in (("ran", False), ("reused", True)):
        if stages := [stage for stage in run.entries if run.reused(stage) == reused]:
            lines.append(f"{label}: {', '.join(stages)}")
    lines += [f"report: {run.plan.out / REPORT_HTML}", ""]
    for finding in verdict.findings:
        command = for_finding(finding, run, None)
        lines += finding_lines(finding, finding.evidence, command)
    lines += [*_patch(run.plan), *_changes(changes)]
    if verdict.findings:
        lines.append(f"reproduce: {verdict.reproduce}")
    lines.append(f"coverage: {', '.join(f'{r.aspect} {r.state}' for r in verdict.coverage)}")
    lines.append(f"checked: {', '.join(f'{k} {state}' for k, state in verdict.checked.items())}")
    lines.append(f"verdict: {verdict.verdict}. {verdict.summary}")
    return printable("\n".join(lines))


def render_briefly(run: RunResults, verdict: Verdict, changes: Changes | None) -> str:
    """Give only what an edit can change."""
    lines = [line for finding in verdict.findings for line in finding_lines(finding, [])]
    lines += [*_patch(run.plan), *_changes(changes)]
    lines.append(f"verdict: {verdict.verdict}. {verdict.summary}")
    return printable("\n".join(lines))


def heading(finding: Finding) -> str:
    where = f"{name_sites(finding.sites)}: " if finding.sites else ""
    return f"{where}{finding.cause} ({finding.status})"


def finding_lines(
    finding: Finding, evidence: list[str], command: Command | None = None
) -> list[str]:
    lines = [heading(finding)]
    sources = {
        "": finding.source,
        "it shows at: ": finding.used_elsewhere,
        "the reference: ": finding.reference_source,
    }
    for label, source in sources.items():
        if source:
            lines += [f"  {label}{source.file}, line {source.line}", f"    {source.text}"]
    lines += [f"  {finding.detail}", *(f"  - {line}" for line in evidence)]
    below = [*code_lines(finding), *([command.text] if command else [])]
    return [*lines, f"  Next: {finding.fix}", *(f"    {line}" for line in below), ""]


def code_lines(finding: Finding) -> list[str]:
    """Return its patch, or else the reference's formulas."""
    if finding.patch:
        return [line.expandtabs(4) for line in patch_lines(finding.patch)]
    texts = (f"# {own.file}, line {own.line}\n{own.text}" for own in finding.formulas)
    return [line.expandtabs(4) for text in texts for line in text.split("\n")]


def _patch(plan: Plan) -> list[str]:
    if not (plan.candidate.port and (plan.out / FIX_PATCH).exists()):
        return []
    return [
        f"to apply the patches: {apply_command(plan.candidate.port.source, plan.out)}",
        "to patch a copy until its graph passes: `maxparity fix`, with the same settings",
    ]


def _changes(changes: Changes | None) -> list[str]:
    groups = changes.groups if changes else {}
    return [f"{label.lower()}: {'; '.join(faults)}" for label, faults in groups.items()]


def printable(text: str) -> str:
    """Replace control characters, and what the terminal's encoding lacks."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return _CONTROL.sub("\ufffd", text).encode(encoding, "replace").decode(encoding)
