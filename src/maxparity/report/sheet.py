"""The summary of a sheet of cases."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from maxparity.records.verdict import Verdict, VerdictName
from maxparity.report.history import Changes, changes_since_last_run
from maxparity.report.junit import Test, findings_text, junit, problem_of
from maxparity.report.pages.render import Brief
from maxparity.report.terminal import printable
from maxparity.report.words.registry import counted
from maxparity.store import layout, outputs
from maxparity.store.files import write_atomically


@dataclass(frozen=True)
class CaseResult:
    """How one case ended."""

    name: str
    state: Literal["finished", "refused", "crashed", "unfinished"]
    summary: str
    verdict: Verdict | None = None
    expected: VerdictName | None = None

    @property
    def result(self) -> str:
        return self.verdict.verdict if self.verdict else self.state

    @property
    def is_as_expected(self) -> bool | None:
        return self.result == self.expected if self.expected else None


def write_summary(out: Path, outcomes: Sequence[CaseResult]) -> str:
    """Return the text for the terminal."""
    cases = [(o, changes_since_last_run(out / o.name) if o.verdict else None) for o in outcomes]
    counts = ", ".join(f"{n} {word}" for word, n in Counter(o.result for o in outcomes).items())
    if missed := [o.name for o in outcomes if o.is_as_expected is False]:
        counts += f". Not as expected: {', '.join(missed)}"
    pages = {o.name: f"{o.name}/{layout.REPORT_HTML}" for o in outcomes}
    html, markdown = Brief(
        title=counted(len(outcomes), "case"),
        summary=f"{counts}.",
        headings=["case", "verdict", "summary", "since the last run"],
        rows=[[o.name, _result(o), o.summary.partition("\n")[0], _news(c)] for o, c in cases],
        links={name: page for name, page in pages.items() if (out / page).exists()},
        is_numeric=False,
    ).render()
    listing = json.dumps({"schema": 1, "cases": [_as_json(*case) for case in cases]}, indent=2)
    files = listing.encode(), markdown, html, junit([_as_test(*case) for case in cases])
    for name, data in zip(outputs.OF_A_SHEET, files, strict=True):
        write_atomically(out / name, data)
    lines = [f"{o.name}: {_result(o)}. {o.summary} {_news(c)}".rstrip() for o, c in cases]
    return printable("\n".join([*lines, f"summary: {counts}. See {out / layout.SUMMARIES[-1]}"]))


def _result(outcome: CaseResult) -> str:
    words = {None: "", True: ", as expected", False: f", where {outcome.expected} was expected"}
    return outcome.result + words[outcome.is_as_expected]


def _news(changes: Changes | None) -> str:
    groups = changes.groups if changes else {}
    news = {label: faults for label, faults in groups.items() if label != "Remains"}
    return " ".join(f"{label}: {'; '.join(faults)}." for label, faults in news.items())


def _as_json(outcome: CaseResult, changes: Changes | None) -> dict[str, Any]:
    verdict = outcome.verdict
    findings = verdict.findings if verdict else []
    return {
        "name": outcome.name,
        "state": outcome.state,
        "verdict": verdict and verdict.verdict,
        "summary": outcome.summary,
        "expected": outcome.expected,
        "as_expected": outcome.is_as_expected,
        "checked": verdict.checked if verdict else {},
        "coverage": [row.model_dump() for row in verdict.coverage] if verdict else [],
        "findings": [f.model_dump(include={"sites", "cause", "status"}) for f in findings],
        "changes": changes and changes.model_dump(),
    }


def _as_test(outcome: CaseResult, changes: Changes | None) -> Test:
    if (verdict := outcome.verdict) is None:
        return Test(outcome.name, "error", f"It has no verdict: {outcome.state}.", outcome.summary)
    problem = problem_of(verdict)
    if outcome.expected:
        problem = None if outcome.is_as_expected else "failure"
    message = f"{_result(outcome)}. {outcome.summary} {_news(changes)}".rstrip()
    return Test(outcome.name, problem, message, findings_text(verdict))
