"""Replays a finished run in the reference's worker. A guess goes to that of a running watch.

That worker imports this module, so the callers bring the pool, which needs execnet.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from threading import Thread
from typing import TypeVar

from maxparity.errors import InputError, MaxparityError
from maxparity.pipeline.job import Job
from maxparity.pipeline.log import StageLog
from maxparity.pipeline.workers.calling import Pool
from maxparity.pipeline.workers.remote import Call
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.records.guess import GuessRequest, GuessResult
from maxparity.records.plan import Plan
from maxparity.store.dumps.tensors import Array

T = TypeVar("T")
GUESS = "try"
Answer = tuple[GuessResult | MaxparityError, str]  # with what the user's patch printed


def run_guess(pool: Pool, request: GuessRequest) -> GuessResult:
    result, printed = _in_a_watch(request) or _guess(pool, request, Path.cwd())
    print(printed, end="", flush=True)
    if isinstance(result, MaxparityError):
        raise result
    return result


def replayed_tap(pool: Pool, plan: Plan, entries: dict[str, Path], tap: str, probe: str) -> Array:
    rows, _ = _call(pool, "replay", plan, partial(_replay_tap, plan, entries, tap, probe))
    return rows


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


def _in_a_watch(request: GuessRequest) -> Answer | None:
    socket = RunFolder(request.plan.out).watch
    with suppress(OSError, EOFError):  # there is no watch, or it has ended
        if socket.stat().st_uid == os.getuid():
            with Client(os.readlink(socket)) as watch:
                watch.send((request, Path.cwd()))
                answer: Answer = watch.recv()
                return answer
    return None


def _guess(pool: Pool, request: GuessRequest, directory: Path) -> Answer:
    work = partial(_try_guess, request, directory)
    try:
        return _call(pool, GUESS, request.plan, work, ends_process=bool(request.patch))
    except MaxparityError as error:
        return error, ""


def _call(
    pool: Pool, name: str, plan: Plan, work: partial[T], ends_process: bool = False
) -> tuple[T, str]:
    """Return the work's value, and what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        job = Job(
            stage=name, plan=plan, runner=plan.runner, inputs={}, folder=scratch, scratch=scratch
        )
        log = StageLog(name, scratch / "log")
        log.path.touch()
        value = pool.run(Call(job, "reference", work, ends_process, is_stored=False), log).value
        return value, log.read().partition("\n")[2]  # the first line names the call


def _try_guess(request: GuessRequest, directory: Path) -> GuessResult | MaxparityError:
    from maxparity.diagnose.guess import try_guess

    try:
        with chdir(directory):
            return try_guess(request)
    except MaxparityError as error:
        return error
    except Exception as error:
        return InputError(f"the reference does not run with that guess: {error!r}")


def _replay_tap(plan: Plan, entries: dict[str, Path], tap: str, probe: str) -> Array:
    from maxparity.diagnose.guess import replay_tap

    return replay_tap(plan, entries, tap, probe)
