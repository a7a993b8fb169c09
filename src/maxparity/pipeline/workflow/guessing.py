"""Runs a guess in the reference's interpreter: in a watch's, if one is running."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from maxparity.pipeline.job import Job
from maxparity.pipeline.steps import guessing
from maxparity.pipeline.workers.environment import child_environment
from maxparity.pipeline.workers.relay import hand_over
from maxparity.pipeline.workers.worker import Order
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.records.guess import GuessRequest
from maxparity.records.plan import Plan


def run_guess(plan: Plan, request: GuessRequest) -> int:
    """Print its outcome, and return the exit status."""
    socket, python = RunFolder(plan.out).watch, str(plan.reference.environment.python)
    with tempfile.TemporaryDirectory() as scratch:
        with suppress(OSError, EOFError):  # there is no watch, or it has ended
            if socket.stat().st_uid == os.getuid():
                return _in_the_watch(plan, request, os.readlink(socket), Path(scratch))
        command = [
            python,
            "-P",
            "-m",
            "maxparity.diagnose.guess.replay_guess",
            request.model_dump_json(),
        ]
        return subprocess.call(command, env=child_environment(plan, python, Path(scratch)))


def _in_the_watch(plan: Plan, request: GuessRequest, address: str, scratch: Path) -> int:
    (scratch / guessing.REQUEST).write_text(request.model_dump_json(), encoding="utf-8")
    order = Order(
        job=Job(plan=plan, folder=Path.cwd(), scratch=scratch, entries={}, stage="compare"),
        side="reference",
        module=guessing.__name__,
        function=guessing.try_guess.__name__,
        log=scratch / "log",
        runs_own_code=bool(request.patch),
    )
    hand_over(address, "step", order.model_dump_json())
    status = int((scratch / guessing.STATUS).read_bytes())
    # The log's first line names the step.
    told = order.log.read_text("utf-8", "replace").partition("\n")[2]
    print(told, end="", file=sys.stderr if status == 2 else sys.stdout)
    return status
