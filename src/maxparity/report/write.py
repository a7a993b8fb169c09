"""Writes a run's outputs."""

import shutil
from dataclasses import replace

from maxparity.checks.decide import decide
from maxparity.records.plan import Finished, Plan
from maxparity.records.verdict import Verdict
from maxparity.report.audit import audit_bundle
from maxparity.report.command import as_it_ran, reproduce_command, shared_command
from maxparity.report.gather import gather
from maxparity.report.history import changes_since_last_edit
from maxparity.report.junit import checks_as_tests, junit
from maxparity.report.pages import render_pages
from maxparity.report.privacy import Scrubber
from maxparity.report.provenance import provenance_of
from maxparity.report.terminal import Render, render_terminal
from maxparity.store import layout, outputs
from maxparity.store.digests import write_atomically
from maxparity.store.usage import register


def write_reports(plan: Plan, render: Render = render_terminal) -> tuple[Verdict, str]:
    """Return the verdict and the text for the terminal. Each file is replaced atomically."""
    scrub = Scrubber(plan)
    evidence = gather(plan, scrub)
    plan = evidence.plan
    ran = as_it_ran(plan)
    trail = {"reproduce": reproduce_command(ran), "provenance": provenance_of(plan)}
    verdict = decide(evidence).model_copy(update=trail)
    (plan.out / layout.WORK).mkdir(parents=True, exist_ok=True)
    changes = changes_since_last_edit(evidence, verdict)
    # The pages and the bundle are for others to read.
    shared = scrub.record(verdict).model_copy(update={"reproduce": shared_command(ran, scrub)})
    shown = render_pages(replace(evidence, plan=ran), shared, changes, scrub)
    pages = {layout.REPORT_HTML: shown.html.encode(), layout.REPORT_MD: shown.markdown.encode()}
    bundled = pages | {
        layout.REPORT_HTML: shown.bundled_html.encode(),
        layout.VERDICT: _as_json(shared),
    }
    pages[outputs.JUNIT] = junit(checks_as_tests(shared))
    audit = audit_bundle(plan, evidence.entries, bundled, verdict.findings, scrub)
    register(Finished(plan=plan, keys={stage: e.key for stage, e in evidence.entries.items()}))
    outputs.require_free(plan.out, outputs.OF_A_CASE)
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
