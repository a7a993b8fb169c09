"""The bodies of Snakemake's jobs."""

import traceback
from collections.abc import Callable
from pathlib import Path

from maxparity.errors import MaxparityError, OutOfMemory
from maxparity.pipeline.build import build
from maxparity.pipeline.log import StageLog
from maxparity.pipeline.workers.calling import Pool
from maxparity.pipeline.workflow.case import Case, JobError
from maxparity.records.verdict import Verdict
from maxparity.report.kernels import KernelsFile
from maxparity.store.files import write_atomically
from maxparity.store.layout import KERNELS, VERDICT


def run_stage(case: Case, stage: str, log: Path, pool: Pool) -> Exception | None:
    """Write the receipt, and return the error in it. It raises only if a retry may cure that."""
    case.last_attempt(stage).unlink(missing_ok=True)
    error = _attempt(stage, log, lambda: build(case.route, stage, log, pool))
    told = JobError.of(error, log).model_dump_json().encode() if error else b""
    if isinstance(error, OutOfMemory) and case.plan.on_cluster:
        write_atomically(case.last_attempt(stage), told)
        raise error
    write_atomically(case.receipt(stage), told)
    return error


def skip_stage(case: Case, stage: str, error: JobError) -> None:
    """Pass on the error with which another stage has ended the run."""
    write_atomically(case.receipt(stage), error.model_dump_json().encode())


def run_report(case: Case, log: Path) -> None:
    def write() -> None:
        words = case.goal.write(case.route)
        case.folder.last_words.write_text(words, encoding="utf-8")
        log.write_text(words, encoding="utf-8")

    if not case.error() and (error := _attempt("report", log, write)):
        case.folder.report_error.write_text(JobError.of(error, log).model_dump_json(), "utf-8")


def passes(case: Case, target: str) -> bool:
    """Say whether the case has its result, and passes the target's gate if it is one."""
    if case.error():
        return False
    if case.plan.goal == "config_sweep":
        return True
    if case.plan.goal == "check_kernels":
        return KernelsFile.model_validate_json((case.folder.out / KERNELS).read_bytes()).passes
    verdict = Verdict.model_validate_json((case.folder.out / VERDICT).read_bytes())
    return all(is_open for gate, is_open in verdict.gates.items() if gate == target)


def _attempt(stage: str, log: Path, work: Callable[[], None]) -> MaxparityError | OSError | None:
    try:
        work()
    except (MaxparityError, OSError) as error:
        return error
    except Exception as error:  # it is told as a worker's crash is
        told = StageLog(stage, log)
        told.write(traceback.format_exc())
        crash = told.crash(1)
        crash.__cause__ = error
        return crash
    return None
