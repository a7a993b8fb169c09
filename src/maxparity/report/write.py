"""Writes a run's four outputs."""

import shutil

from maxparity.checks.decide import decide
from maxparity.records.plan import Finished, Plan
from maxparity.records.verdict import Verdict
from maxparity.report.audit import audit_bundle
from maxparity.report.command import reproduce_command
from maxparity.report.gather import gather
from maxparity.report.history import changes_since_last_edit
from maxparity.report.pages import render_pages
from maxparity.report.privacy import Scrubber
from maxparity.report.terminal import Render, render_terminal
from maxparity.store import layout, outputs
from maxparity.store.digests import write_atomically
from maxparity.store.usage import register


def write_reports(plan: Plan, render: Render = render_terminal) -> tuple[Verdict, str]:
    """Return the verdict and the text for the terminal. Each file is replaced atomically."""
    scrub = Scrubber(plan)
    evidence = gather(plan, scrub)
    plan = evidence.plan
    verdict = decide(evidence).model_copy(update={"reproduce": reproduce_command(plan)})
    (plan.out / layout.WORK).mkdir(parents=True, exist_ok=True)
    changes = changes_since_last_edit(evidence, verdict)
    # The pages and the bundle are for others to read.
    shared = scrub.record(verdict).model_copy(update={"reproduce": reproduce_command(plan, scrub)})
    html, markdown = render_pages(evidence, shared, changes, scrub)
    pages = {layout.REPORT_HTML: html.encode(), layout.REPORT_MD: markdown.encode()}
    bundled = pages | {layout.VERDICT: _as_json(shared)}
    audit = audit_bundle(plan, evidence.entries, bundled, verdict.findings, scrub)
    register(Finished(plan=plan, keys={stage: e.key for stage, e in evidence.entries.items()}))
    outputs.require_free(plan.out, layout.OUTPUTS)
    outputs.withdraw_script(plan.out)
    if evidence.isolated and evidence.isolated.op:
        shutil.copytree(
            evidence.entries["isolate_op"].path / layout.SCRIPT,
            plan.out / layout.SCRIPT,
            dirs_exist_ok=True,
        )
    # The verdict goes last, so that its presence means that the rest is there.
    for name, data in {layout.AUDIT: audit, **pages, layout.VERDICT: _as_json(verdict)}.items():
        write_atomically(plan.out / name, data)
    return verdict, render(evidence, verdict, changes)


def _as_json(verdict: Verdict) -> bytes:
    return verdict.model_dump_json(indent=2).encode() + b"\n"
