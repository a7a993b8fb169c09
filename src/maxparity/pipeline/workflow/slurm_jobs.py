"""Looks after the jobs for which Snakemake's Slurm plugin would wait for ever.

It expects a preempted job to resume, though a cluster may cancel it. And it takes a job that Slurm
has forgotten for one that has not been listed yet.
"""

import logging
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from maxparity.pipeline.log import say

POLL_SECONDS = 10
FORGOTTEN_AFTER = 300  # seconds. The plugin asks at least every 180, and may hear from sacct
_SUBMITTED = re.compile(r"Job (\d+) has been submitted with SLURM jobid (\d+)")
_KEPT = "Run the same command again. Finished stages are kept."


class SlurmJobs(logging.Handler):
    """Hears from Snakemake's log which jobs it is waiting for."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self._awaited: dict[int, str] = {}  # Snakemake's number of a job -> Slurm's
        self._listed_at: dict[str, float] = {}  # a job on another cluster is never listed

    def emit(self, record: logging.LogRecord) -> None:
        event = getattr(record, "event", None)
        if event == "job_finished":
            self._awaited.pop(record.__dict__["job_id"], None)
        elif event == "job_error":
            self._awaited.pop(record.__dict__["jobid"], None)
        elif submitted := _SUBMITTED.match(str(record.msg)):
            self._awaited[int(submitted[1])] = submitted[2]

    @contextmanager
    def watching(self, stop: Callable[[str], None]) -> Iterator[None]:
        """`stop` gets the reason, if a job can never end."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(POLL_SECONDS):
                if reason := self.look():
                    return stop(reason)
            return None

        logging.getLogger("snakemake.logging").addHandler(self)
        threading.Thread(target=watch, daemon=True).start()
        yield
        done.set()
        logging.getLogger("snakemake.logging").removeHandler(self)

    def look(self) -> str | None:
        """Queue each preempted job again. Return why the run cannot go on, if it cannot."""
        if not (awaited := list(self._awaited.values())):
            return None
        listing = _slurm("squeue", "--me", "--states=all", "--noheader", "--format=%i %T")
        if listing.returncode:  # the controller is busy
            return None
        states = dict(re.findall(r"^(\d+) (\w+)", listing.stdout, re.MULTILINE))
        now = time.monotonic()
        for job in awaited:
            if job in states:
                self._listed_at[job] = now
            elif now - self._listed_at.get(job, now) > FORGOTTEN_AFTER:
                return (
                    f"Slurm forgot job {job} before Snakemake saw it end. {_KEPT} If the cluster "
                    "keeps accounts, Snakemake's --slurm-status-command sacct prevents this."
                )
            if states.get(job) == "PREEMPTED":
                if (answer := _slurm("scontrol", "requeue", job)).returncode:
                    return (
                        f"The cluster preempted job {job}, and did not queue it again. It said: "
                        f"{answer.stderr.strip()}\n{_KEPT}"
                    )
                say("slurm", f"Job {job} was preempted, and is queued again.")
        return None


def _slurm(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False)
