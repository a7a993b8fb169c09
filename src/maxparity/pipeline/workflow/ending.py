"""What is written and printed when Snakemake exits."""

import logging
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import cast

from maxparity.pipeline.report import write_crash
from maxparity.pipeline.workflow.case import Case
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.records.verdict import Verdict, VerdictName
from maxparity.report.sheet import CaseResult, write_summary
from maxparity.store.layout import CONFIG_SWEEP, KERNELS, PROFILE, VERDICT

_RESULTS = {
    "verdict": VERDICT,
    "config_sweep": CONFIG_SWEEP,
    "profile": PROFILE,
    "check_kernels": KERNELS,
}
_STATUS = re.compile(r"SLURM status is: '(\w+)")
_SBATCH = re.compile(r"The error message was '(.*?)'\.\n(.*)", re.DOTALL)
_REQUEST = re.compile(r"(?<= )(?:--mem|--gres|--gpus-per-node|--cpus-per-task|-t|-p)[ =]\S+")


class ClusterErrors(logging.Handler):
    """Hears what the cluster says of each failed job, which our quiet profile does not show."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self._last: dict[str, str] = {}  # rule -> its executor's message

    @contextmanager
    def listening(self) -> Iterator[None]:
        logging.getLogger("snakemake.logging").addHandler(self)
        yield
        logging.getLogger("snakemake.logging").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if rule := getattr(record, "rule_name", None):
            self._last[rule] = getattr(record, "rule_msg", None) or ""

    def tell(self) -> None:
        for rule, message in self._last.items():
            print(f"\nmaxparity: {_explain(rule, message)}", file=sys.stderr, flush=True)


def _explain(rule: str, message: str) -> str:
    remedy = f"change it with Snakemake's --set-resources {rule}:NAME=VALUE"
    if refused := _SBATCH.search(message):
        asked = " ".join(_REQUEST.findall(refused[2].partition("--wrap")[0]))
        cure = "Name a partition that can meet that"
        if re.search("--gres|--gpus", asked):
            cure = "Set gpu_partition and slurm_gpu_type to what `sinfo -o '%P %G'` lists"
        return (
            f"The cluster did not queue {rule}, which asks for {asked}. It said: "
            f"{' '.join(refused[1].split())}\n{cure}, or {remedy}."
        )
    status = found[1] if (found := _STATUS.search(message)) else "failed"
    return (
        f"The cluster ended {rule} as {status}. If it had too little memory or time, {remedy}. "
        "The cluster's own log is under .snakemake, and finished stages are kept for the next run."
    )


def end_run(case: Case, cluster_errors: ClusterErrors) -> None:
    if case.folder.last_words.exists():
        print(f"\n{case.folder.last_words.read_text(encoding='utf-8')}", flush=True)
        return
    if not case.error():
        cluster_errors.tell()
    if message := _end_case(case):
        print(f"\nmaxparity: {message}", file=sys.stderr, flush=True)


def end_sheet(folder: RunFolder, cases: Mapping[str, Case], refused: Mapping[str, str]) -> str:
    """Write the summaries, and return the text for the terminal."""

    def outcome(name: str, own: RunFolder) -> CaseResult:
        expected = cast(VerdictName, own.expected.read_text(encoding="utf-8")) or None
        if (own.out / VERDICT).exists():
            verdict = Verdict.model_validate_json((own.out / VERDICT).read_bytes())
            return CaseResult(name, "finished", verdict.summary, verdict, expected)
        if name not in cases:
            return CaseResult(name, "refused", refused.get(name, ""), None, expected)
        if error := cases[name].last_error():
            return CaseResult(name, error.state, _end_case(cases[name]) or "", None, expected)
        return CaseResult(name, "unfinished", "It did not finish.", None, expected)

    return write_summary(folder.out, [outcome(*case) for case in folder.case_folders().items()])


def _end_case(case: Case) -> str | None:
    """Return why the case has no result. A crash gets a report with its error and its log."""
    out = case.folder.out
    error = None if (out / _RESULTS[case.plan.goal]).exists() else case.last_error()
    if error and error.state == "crashed" and not (out / VERDICT).exists():
        return f"{error.message}\n{write_crash(case.route, error.message, error.log)}"
    return error.message if error else None
