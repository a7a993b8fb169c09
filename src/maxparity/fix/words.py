"""What the terminal shows at the end: what was patched, what is left, and what to do."""

from pathlib import Path

from maxparity.fix.loop import Fix, Outcome
from maxparity.records.verdict import Finding
from maxparity.report.command import apply_command, join
from maxparity.report.terminal import code_lines, finding_lines, heading, printable
from maxparity.store.layout import FIX_PATCH, REPORT_HTML

_STUCK = {
    Outcome.NO_PATCH: "No patch is known for what is left.",
    Outcome.NO_PROGRESS: "The patches for what is left were tried, and did not mend it.",
    Outcome.CHECK_FAILED: "With the patches for what is left, the copy could not be checked.",
    Outcome.OUT_OF_ROUNDS: "The rounds are used up, and patches are left. Raise --rounds.",
}


def render_fix(fix: Fix, port: Path, out: Path) -> str:
    lines = [line for finding in fix.applied for line in _patched(finding)]
    if fix.applied and fix.verdict.findings:
        lines += ["This is left. Its lines are numbered as they are after the patches.", ""]
    lines += [line for f in fix.verdict.findings for line in finding_lines(f, f.evidence)]
    lines += [fix.error, ""] if fix.error else []
    return printable("\n".join([*lines, *_conclusion(fix, port, out)]))


def _patched(finding: Finding) -> list[str]:
    diff = [f"    {line}" for line in code_lines(finding)] if finding.patch else []
    return [f"patched {heading(finding)}", f"  {finding.detail}", *diff, ""]


def _conclusion(fix: Fix, port: Path, out: Path) -> list[str]:
    name, patch, report = (
        join([path], None) for path in (port, out / FIX_PATCH, out / REPORT_HTML)
    )
    is_copy = fix.applied and not fix.is_written
    lines = [f"{'the patched copy' if is_copy else name}: {fix.verdict.summary}"]
    if is_copy:
        lines.append(f"report on {name} as it is, unpatched: {report}")
        lines.append(f"to apply the patches: {apply_command(port, out)}")
    else:
        lines.append(f"report: {report}")
    result = "passes check_graph" if fix.passes else "does not pass check_graph"
    if fix.is_written:
        ending = f"{name} was patched, and {result}. {patch} has what was changed."
    elif fix.passes and is_copy:
        ending = f"The patched copy {result}. {name} is unchanged: apply {patch}, or add --write."
    elif fix.passes:
        ending = f"{name} {result}, so there is nothing to fix."
    else:
        kept = f", and {patch} has the patches that helped" if is_copy else ""
        ending = f"Stuck. {_STUCK[fix.outcome]} {name} is unchanged{kept}."
    return [*lines, f"fix: {ending}"]
