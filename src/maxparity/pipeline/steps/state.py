"""What the steps of check_decoding and serve_check leave for each other."""

from datetime import date

from maxparity.errors import InputError
from maxparity.pipeline.job import Job
from maxparity.records.serving import Mismatch, Served, Stepping
from maxparity.records.tasks import TASKS

# With no control run, nobody is named as the owner.
STOCK = {"control_detail": "The candidate is MAX's own architecture, with no code of yours."}


def control(fails: bool) -> dict[str, object]:
    """Say what the control's run showed."""
    outcome = "fails in the same way, with" if fails else "passes the same probe with"
    return {
        "control_fails": fails,
        "control_detail": f"The stock control {outcome} the same flags.",
    }


def ask_for(job: Job, *steps: str) -> None:
    """Let the steps with that `when` run."""
    for step in steps:
        (job.scratch / step).touch()


def save(job: Job, result: Stepping | Served) -> None:
    (job.scratch / type(result).__name__).write_text(result.model_dump_json(), encoding="utf-8")


def load_stepping(job: Job) -> Stepping:
    return Stepping.model_validate_json((job.scratch / Stepping.__name__).read_bytes())


def load_served(job: Job) -> Served | None:
    path = job.scratch / Served.__name__
    return Served.model_validate_json(path.read_bytes()) if path.exists() else None


def is_stock(job: Job) -> bool:
    """Say whether the candidate is all MAX's, so that no control is needed."""
    candidate = job.plan.candidate
    is_same = candidate.model.files == job.plan.reference.model.files
    return is_same and not (candidate.port or candidate.max_arg_files or job.plan.serve_url)


def require_same_day(job: Job, mismatches: list[Mismatch]) -> None:
    """A prompt that was made yesterday is no measure for a template that prints today's date."""
    day = job.plan.reference.model.day
    is_stale = day not in (None, date.today().isoformat())
    if is_stale and any(mismatch.cause == "prompt_tokens" for mismatch in mismatches):
        raise InputError(
            f"The chat template prints the date, and this run's prompts were made on {day}. "
            "Run again."
        )


def generates(job: Job) -> bool:
    return TASKS[job.plan.candidate.model.task].generates
