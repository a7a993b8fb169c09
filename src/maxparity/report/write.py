"""Writes a run's four outputs."""

from maxparity.records.plan import Finished, Plan
from maxparity.records.verdict import Verdict
from maxparity.report.audit import audit_bundle
from maxparity.report.evidence import gather
from maxparity.report.history import changes_since_last_edit
from maxparity.report.pages import render_pages
from maxparity.report.privacy import Scrubber
from maxparity.report.terminal import render_terminal
from maxparity.report.verdict import decide
from maxparity.store import layout
from maxparity.store.digests import write_atomically


def write_reports(plan: Plan) -> tuple[Verdict, str]:
    """Return the verdict and the text for the terminal."""
    evidence, scrub = gather(plan), Scrubber(plan)
    verdict = decide(evidence)
    (plan.out / layout.WORK).mkdir(parents=True, exist_ok=True)
    changes = changes_since_last_edit(evidence, verdict)
    html, markdown = render_pages(evidence, verdict, changes, scrub)
    reports = {
        layout.REPORT_HTML: html.encode(),
        layout.REPORT_MD: markdown.encode(),
        layout.VERDICT: verdict.model_dump_json(indent=2).encode() + b"\n",
    }
    finished = Finished(plan=plan, keys={stage: e.key for stage, e in evidence.entries.items()})
    write_atomically(plan.out / layout.WORK / layout.FINISHED, finished.model_dump_json().encode())
    # The verdict goes last, so that its presence means that the rest is there.
    for name, data in {layout.AUDIT: audit_bundle(evidence, reports, scrub), **reports}.items():
        write_atomically(plan.out / name, data)
    return verdict, render_terminal(evidence, verdict, changes)
