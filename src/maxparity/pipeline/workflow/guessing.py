"""Runs a guess in the reference's worker: in that of a watch, if one is running."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, closing, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from threading import Thread

from maxparity.errors import MaxparityError
from maxparity.pipeline.job import Job
from maxparity.pipeline.log import StageLog
from maxparity.pipeline.workers.calling import Pool
from maxparity.pipeline.workers.pool import ProcessPool
from maxparity.pipeline.workers.remote import Call
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.records.guess import GuessRequest
from maxparity.records.plan import Plan

GUESS = "try"


def run_guess(plan: Plan, request: GuessRequest) -> int:
    """Print its outcome, and return the exit status."""
    status, told = _in_a_watch(plan, request) or _alone(plan, request)
    print(told, end="", file=sys.stderr if status == 2 else sys.stdout)
    return status


@contextmanager
def taking_guesses(folder: RunFolder, pool: Pool) -> Iterator[None]:
    """Answer `maxparity try` on that folder. The socket is this user's alone."""

    def answer(asker: "Connection") -> None:
        with asker, suppress(EOFError, OSError):
            asker.send(_guess(pool, *asker.recv()))

    def accept() -> None:
        with suppress(OSError):  # the socket has closed
            while True:
                answer(listener.accept())

    with Listener(family="AF_UNIX") as listener:
        folder.watch.unlink(missing_ok=True)
        folder.watch.symlink_to(str(listener.address))
        Thread(target=accept, daemon=True).start()
        try:
            yield
        finally:
            folder.watch.unlink(missing_ok=True)


def _in_a_watch(plan: Plan, request: GuessRequest) -> tuple[int, str] | None:
    socket = RunFolder(plan.out).watch
    with suppress(OSError, EOFError):  # there is no watch, or it has ended
        if socket.stat().st_uid == os.getuid():
            with Client(os.readlink(socket)) as watch:
                watch.send((plan, request, Path.cwd()))
                outcome: tuple[int, str] = watch.recv()
                return outcome
    return None


def _alone(plan: Plan, request: GuessRequest) -> tuple[int, str]:
    with closing(ProcessPool(looks_ahead=False)) as pool:
        return _guess(pool, plan, request, Path.cwd())


def _guess(pool: Pool, plan: Plan, request: GuessRequest, directory: Path) -> tuple[int, str]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        job = Job(
            stage=GUESS, plan=plan, runner=plan.runner, inputs={}, folder=scratch, scratch=scratch
        )
        work, log = partial(_try_guess, request, directory), StageLog(GUESS, scratch / "log")
        log.path.touch()
        try:
            status = pool.run(Call(job, "reference", work, bool(request.patch)), log).value
        except MaxparityError as error:
            return 2, f"maxparity: {error}\n"
        return status, log.read().partition("\n")[2]  # the first line names the call


def _try_guess(request: GuessRequest, directory: Path) -> int:
    from maxparity.diagnose.guess.replay_guess import main

    with chdir(directory):
        return main(request.model_dump_json())
