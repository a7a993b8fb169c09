"""Writes a run's outputs."""

from dataclasses import fields, replace
from typing import Any

from maxparity.plan.trust import remember
from maxparity.records.plan import Finished, Plan
from maxparity.records.verdict import Finding, Verdict
from maxparity.report.bundle.audit import audit_bundle, prompts_notice
from maxparity.report.command import as_it_ran, miniature_command, reproduce_command, shared_command
from maxparity.report.history import changes_since_last_edit
from maxparity.report.junit import checks_as_tests, junit
from maxparity.report.pages.full import render_pages
from maxparity.report.patches import combine_patches, scrub_verdict, write_patch
from maxparity.report.privacy import Scrubber
from maxparity.report.provenance import provenance_of
from maxparity.report.terminal import Render, render_terminal
from maxparity.report.words.verdict import verdict_of
from maxparity.store import layout, outputs
from maxparity.store.diffs import without_context
from maxparity.store.files import write_atomically
from maxparity.store.usage import register
from maxparity.verdict.decide import decide
from maxparity.verdict.run_results import Layers, RunResults
from maxparity.verdict.table import scope_of, table_of

_PRIVATE_CODE = "# The model's own code is left out here. audit_port=true puts it in."


def write_reports(found: RunResults, render: Render = render_terminal) -> tuple[Verdict, str]:
    """Return the verdict and the text for the terminal. Each file is replaced atomically."""
    plan = found.plan
    ran = as_it_ran(plan)
    scrub = scrubber_of(found)
    run = _scrubbed(found, scrub)
    trail = {"reproduce": reproduce_command(ran), "provenance": provenance_of(plan)}
    verdict, diff = combine_patches(judge(found), plan.candidate.port)
    verdict = scrub_verdict(verdict, scrub).model_copy(update=trail)
    (plan.out / layout.WORK).mkdir(parents=True, exist_ok=True)
    changes = changes_since_last_edit(run, verdict)
    shared = _for_others(verdict, ran, scrub)
    shown = render_pages(replace(run, plan=ran), shared, changes, scrub)
    pages = {layout.REPORT_HTML: shown.html.encode(), layout.REPORT_MD: shown.markdown.encode()}
    bundled = pages | {
        layout.REPORT_HTML: shown.bundled_html.encode(),
        layout.VERDICT: _as_json(shared),
    }
    pages[outputs.JUNIT] = junit(checks_as_tests(shared))
    audit = audit_bundle(plan, run.entries, bundled, verdict.findings, scrub)
    register(Finished(plan=plan, keys={stage: e.key for stage, e in run.entries.items()}))
    remember(plan)
    outputs.require_free(plan.out, outputs.OF_A_CASE)
    outputs.withdraw_scripts(plan.out / layout.SCRIPT)
    for entry in run.entries.values():
        outputs.place_scripts(entry.path / layout.SCRIPT, plan.out / layout.SCRIPT)
    write_patch(plan.out, diff)
    # The verdict goes last, so that its presence means that the rest is there.
    for name, data in {layout.AUDIT: audit, **pages, layout.VERDICT: _as_json(verdict)}.items():
        write_atomically(plan.out / name, data)
    return verdict, prompts_notice(plan) + render(run, verdict, changes)


def judge(found: RunResults) -> Verdict:
    """Return the verdict before anything is hidden in it."""
    decision = decide(scope_of(found), table_of(found))
    return verdict_of(found, decision, miniature_command(found.plan))


def scrubber_of(found: RunResults) -> Scrubber:
    sites = [name for match in found.matches for name in (match.reference, match.candidate)]
    return Scrubber(found.plan, sites)


def _for_others(verdict: Verdict, plan: Plan, scrub: Scrubber) -> Verdict:
    """The pages and the bundle have no local path, and only the code that a finding names."""

    def shared(finding: Finding) -> Finding:
        formulas = [
            formula
            if formula.is_public or plan.config.get("audit_port")
            else formula.model_copy(update={"code": _PRIVATE_CODE})
            for formula in finding.formulas
        ]
        patch = finding.patch and without_context(finding.patch)
        return finding.model_copy(update={"patch": patch, "formulas": formulas})

    verdict = scrub.record(verdict)
    findings = list(map(shared, verdict.findings))
    return verdict.model_copy(
        update={"findings": findings, "reproduce": shared_command(plan, scrub)}
    )


def _scrubbed(run: RunResults, scrub: Scrubber) -> RunResults:
    """Give the results as they are shown, before a page escapes their text."""

    def shown(value: object) -> object:
        if isinstance(value, Layers):  # its tables hold only names and numbers
            comparison, diagnosis = scrub.values([value.comparison, value.diagnosis])
            return replace(value, comparison=comparison, diagnosis=diagnosis)
        return scrub.values(value)

    names = {field.name for field in fields(run)} - {"plan", "entries", "manifests"}
    changes: dict[str, Any] = {name: shown(getattr(run, name)) for name in names}
    return replace(run, **changes)


def _as_json(verdict: Verdict) -> bytes:
    return verdict.model_dump_json(indent=2).encode() + b"\n"
