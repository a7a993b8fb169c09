"""Runs a search for an edit in the candidate's worker, for bisect and for check_decoding."""

import logging
import time
from functools import partial
from pathlib import Path

from maxparity.diagnose import budget
from maxparity.errors import InputError, StageError
from maxparity.pipeline.job import Job
from maxparity.pipeline.log import say
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.diagnosis import EditSearch

_log = logging.getLogger(__name__)


def announce(job: Job, what: str, seconds: float) -> None:
    say(job.stage, f"{what}: differs. Searching for the line, for up to {seconds:.0f} s.")


def despite_crashes(
    workers: Workers, search: partial[EditSearch], folder: Path, seconds: float
) -> EditSearch:
    """An edit may take MAX down. `search` gets the folder and the time, and goes on past it."""
    started = time.monotonic()
    for _ in range(budget.CRASHES):
        try:
            return workers.candidate.call(search.func, *search.args, folder, seconds)
        except (StageError, InputError):  # the faults stand without it, so it costs no verdict
            _log.info("The search for an edit crashed")
            seconds -= time.monotonic() - started
            started = time.monotonic()
    return EditSearch()
