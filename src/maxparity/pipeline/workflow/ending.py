"""How a run is stopped, and what is written and printed when Snakemake exits."""

import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress

import psutil

from maxparity.pipeline.workflow.case import Case
from maxparity.pipeline.workflow.expected import expected_of
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.records.verdict import Verdict
from maxparity.store.layout import CONFIG_SWEEP, PROFILE, VERDICT

# the report's imports would slow down reading the Snakefile

_RESULTS = {"verdict": VERDICT, "config_sweep": CONFIG_SWEEP, "profile": PROFILE}


def stop_on_sigterm() -> None:
    """Left to itself, Snakemake would wait for the running jobs. This acts as Ctrl-C does."""

    def stop(*_: object) -> None:
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                if os.getsid(child.pid) == os.getsid(0):  # a job ends its own steps
                    child.terminate()
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, stop)


def end_case(case: Case) -> str | None:
    """Return why the case has no result. A crash gets a report with its error and its log."""
    goal = case.route.submitted.goal
    error = None if (case.folder.out / _RESULTS[goal]).exists() else case.error()
    if error and error.is_crash and not (case.folder.out / VERDICT).exists():
        from maxparity.report.crash import write_crash_report

        return (
            f"{error.message}\n{write_crash_report(case.route.submitted, error.message, error.log)}"
        )
    return error.message if error else None


def end_run(case: Case) -> None:
    sys.stderr.flush()
    if message := end_case(case):
        print(f"\nmaxparity: {message}", file=sys.stderr, flush=True)
    elif case.folder.last_words.exists():
        print(f"\n{case.folder.last_words.read_text(encoding='utf-8')}", flush=True)


def end_sheet(folder: RunFolder, cases: Mapping[str, Case], refused: Mapping[str, str]) -> None:
    from maxparity.report.summary import Outcome, write_summary

    def outcome(name: str, own: RunFolder) -> Outcome:
        expected = expected_of(own)
        if (own.out / VERDICT).exists():
            verdict = Verdict.model_validate_json((own.out / VERDICT).read_bytes())
            return Outcome(name, "finished", verdict.summary, verdict, expected)
        if name in refused:
            return Outcome(name, "refused", refused[name], None, expected)
        if error := cases[name].error():
            message = end_case(cases[name]) or error.message
            return Outcome(
                name, "crashed" if error.is_crash else "refused", message, None, expected
            )
        return Outcome(name, "unfinished", "It did not finish.", None, expected)

    outcomes = [outcome(*case) for case in folder.case_folders().items()]
    sys.stderr.flush()
    print(f"\n{write_summary(folder.out, outcomes)}", flush=True)
