"""The report of a run that crashed. It has no verdict."""

from pathlib import Path

from maxparity.records.plan import Plan
from maxparity.records.results import MaxCheck
from maxparity.report.bundle.audit import audit_bundle, prompts_notice, read_log
from maxparity.report.command import Command, as_it_ran, shared_command
from maxparity.report.pages.render import Brief
from maxparity.report.privacy import Scrubber, without_environment
from maxparity.report.words.findings import findings_of
from maxparity.store import layout
from maxparity.store.entries import Entry
from maxparity.store.files import write_atomically
from maxparity.verdict.table import of_max_check

SHOWN_CHARACTERS = 20_000


def write_crash_report(
    plan: Plan, entries: dict[str, Entry], checks: list[MaxCheck], message: str, log: Path
) -> str:
    """Return a sentence that says where it is."""
    scrub = Scrubber(plan)
    text = scrub(read_log(log, plan))
    again = Command("", shared_command(as_it_ran(plan), scrub))
    html, markdown = Brief(
        title="A stage crashed, so there is no verdict.",
        summary=f"Finished stages are kept. The command below repeats the run. {again.legend}",
        findings=scrub.values(findings_of([of_max_check(own) for own in checks if own.fired])),
        blocks={
            "Error": scrub(without_environment(message, plan)),
            "The end of the log": text[-SHOWN_CHARACTERS:],
            "Reproduce": again.text,
        },
    ).render()
    reports = {layout.REPORT_HTML: html, layout.REPORT_MD: markdown}
    bundle = audit_bundle(plan, entries, reports | {"crash.txt": text.encode()}, [], scrub)
    for name, data in {layout.AUDIT: bundle, **reports}.items():
        write_atomically(plan.out / name, data)
    kept = f"{plan.out / layout.REPORT_HTML} and {layout.AUDIT} keep the error and the log."
    return prompts_notice(plan) + kept
