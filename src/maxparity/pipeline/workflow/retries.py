"""Which of a cluster's failed jobs are queued again, and what is said of the others."""

import re
from typing import Any

from maxparity.pipeline.workflow.folder import JobError

_STATUS = re.compile(r"SLURM status is: '(\w+)")
_SBATCH = re.compile(r"The error message was '(.*?)'\.\n", re.DOTALL)
_NOT_FOR_WANT_OF_ROOM = ("FAILED", "CANCELLED", "ERROR")
_ASKED = ("mem_mb", "runtime", "cpus_per_task", "gres", "slurm_partition")


def limit_retries(scheduler: Any) -> None:
    """Snakemake would retry every failure. Only memory, time or another node can cure one."""
    run = scheduler.run

    def run_watched(jobs: Any, executor: Any = None) -> None:
        for own in {scheduler.get_executor(job) for job in jobs}:
            if "report_job_error" not in vars(own):
                own.report_job_error = _deciding(own.report_job_error)
        run(jobs, executor)

    scheduler.run = run_watched


def _deciding(report_job_error: Any) -> Any:
    def report(info: Any, msg: str | None = None, **others: Any) -> None:
        _decide(info.job, info.external_jobid, msg or "")
        report_job_error(info, msg, **others)

    return report


def _decide(job: Any, job_id: str | None, message: str) -> None:
    receipt = None if job.is_group() or job.is_local else job.output.get("receipt")
    error = JobError.read(receipt) if receipt else None
    status = found[1] if (found := _STATUS.search(message)) else None
    was_ended = status not in (None, *_NOT_FOR_WANT_OF_ROOM)
    may_cure = was_ended or (error.lacked_memory if error else status is None)
    if job_id and may_cure and job.attempt <= job.restart_times:
        return
    if receipt and (not job_id or not error or was_ended):
        text = _explain(job, job_id, status, message)
        JobError(message=text, log=job.log[0], is_crash=False).write(receipt)
    job.attempt = job.restart_times + 1


def _explain(job: Any, job_id: str | None, status: str | None, message: str) -> str:
    rule = job.rule.name
    asked = ", ".join(f"{k}={job.resources.get(k)}" for k in _ASKED if job.resources.get(k))
    remedy = f"change it with Snakemake's --set-resources {rule}:NAME=VALUE"
    if job_id is None:
        said = " ".join((found[1] if (found := _SBATCH.search(message)) else message).split())
        return (
            f"The cluster did not queue {rule}, which asks for {asked}. It said: {said}\n"
            f"Name a partition that can meet that, or {remedy}."
        )
    return (
        f"The cluster ended {rule}, its job {job_id}, as {status or 'failed'}. It asked for "
        f"{asked}. If that was too little, {remedy}. The cluster's own log is under "
        ".snakemake, and finished stages are kept for the next run."
    )
