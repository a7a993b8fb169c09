"""Starts workers with execnet, and keeps two of them warm, as imports outlast most calls.

The reference's worker serves call after call, unless it holds a GPU or has run the user's code. A
candidate's serves one, since loading a port changes MAX's registry and may patch MAX, so a spare
one imports meanwhile. It cannot be forked from another: MAX starts threads as it is imported.
"""

import json
import os
import pickle
import shlex
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from threading import RLock
from typing import Any, cast

import execnet

from maxparity.errors import InputError, Stopped
from maxparity.pipeline.job import Job
from maxparity.pipeline.log import StageLog
from maxparity.pipeline.workers import guard, remote
from maxparity.pipeline.workers.environment import worker_environment
from maxparity.pipeline.workers.remote import Call, Question, Raised, Returned, Side, pack
from maxparity.plan.reads import is_plain_reference
from maxparity.records.plan import Environment
from maxparity.store.layout import PACKAGE

TICK_SECONDS = 0.25
EXIT_SECONDS = 30
Reply = Returned | Raised | Question
_BEFORE_MAX = "maxparity.candidate.mojo_imports"
_FRAMEWORKS = {
    "reference": ["maxparity.reference.runner", "transformers.modeling_utils"],
    "torch": ["maxparity.candidate.pytorch.runner"],
    "traced": [
        _BEFORE_MAX,
        "maxparity.candidate.traced.runner",
        "maxparity.candidate.registration",
    ],
    "compiled": [_BEFORE_MAX, "maxparity.candidate.compiled.runner"],
    "workflow": [],
}


@dataclass(frozen=True)
class _Recipe:
    """Two processes of one recipe can stand for each other."""

    python: str
    directory: str
    variables: dict[str, str]
    imports: list[str]
    libraries: Environment | None
    code: str


class _Process:
    def __init__(self, recipe: _Recipe, scratch: Path) -> None:
        self.recipe, self._is_idle = recipe, False
        self._home = Path(tempfile.mkdtemp(dir=scratch))
        (self._home / guard.ENVIRONMENT).write_text(json.dumps(recipe.variables), encoding="utf-8")
        spec = execnet.XSpec("popen//execmodel=main_thread_only")
        guarded = [sys.executable, "-P", "-S", guard.__file__, str(self._home)]
        spec.python = shlex.join([*guarded, recipe.python, "-P"])
        self._group = execnet.Group()
        options = {"imports": recipe.imports, "output": str(self._home / guard.OUTPUT)}
        source = f"import {remote.__name__} as remote; remote.serve(channel, **{options})"
        self._channel: execnet.Channel | None = None
        with suppress(OSError):  # the interpreter does not start, as its first call will say
            self._channel = self._group.makegateway(spec).remote_exec(source)

    @property
    def is_alive(self) -> bool:
        is_open = self._channel is not None and not self._channel.isclosed()
        return is_open and not (self._home / guard.STATUS).exists()

    def run(
        self, call: Call, log: StageLog, tick: Callable[[], None], ask: Callable[[Any], Any]
    ) -> Returned:
        self._is_idle = False
        reply = self._exchange((str(log.path), pack(call)), log, tick)
        while isinstance(reply, Question):
            reply = self._exchange(pack(ask(reply.work)), log, tick)
        self._is_idle = True
        if isinstance(reply, Raised):
            raise log.crash(1) if reply.refusal is None else InputError(reply.refusal)
        return reply

    def end(self) -> None:
        if self._is_idle and self._channel:
            with suppress(OSError, EOFError, execnet.RemoteError):
                self._channel.send(None)
                self._channel.waitclose(EXIT_SECONDS)
        self._group.terminate(EXIT_SECONDS)  # the guard then kills all that the worker started
        shutil.rmtree(self._home, ignore_errors=True)

    def _exchange(self, message: object, log: StageLog, tick: Callable[[], None]) -> Reply:
        if self._channel is None:
            raise self._crash(log)
        with suppress(OSError):  # then receiving says why
            self._channel.send(message)
        try:
            while True:
                with suppress(execnet.TimeoutError):
                    return cast(Reply, pickle.loads(self._channel.receive(TICK_SECONDS)))
                tick()
        except execnet.RemoteError as error:  # an import failed
            log.write(f"{error}\n")
            raise log.crash(1) from None
        except EOFError:
            raise self._crash(log) from None

    def _crash(self, log: StageLog) -> Exception:
        if (output := self._home / guard.OUTPUT).exists():  # so it ended during its imports
            log.write(output.read_text("utf-8", "replace"))
        status = self._home / guard.STATUS  # there is none if the guard was killed too
        return log.crash(int(status.read_bytes()) if status.exists() else -signal.SIGKILL)


class ProcessPool:
    def __init__(
        self, should_stop: Callable[[Call], bool] = lambda _: False, looks_ahead: bool = True
    ) -> None:
        """`should_stop` is asked before a call, and again and again while it runs."""
        self._should_stop, self._looks_ahead, self.is_closed = should_stop, looks_ahead, False
        self._warm: dict[Side, _Process] = {}
        self._lock = RLock()
        self._scratch = tempfile.TemporaryDirectory(prefix="maxparity-")

    def run(self, call: Call, log: StageLog) -> Returned:
        def tick() -> None:
            if self.is_closed or self._should_stop(call):
                raise Stopped(f"{call.job.stage} was stopped.")
            log.show_life()

        def ask(work: partial[Any]) -> Any:
            return reference().run(Call(call.job, "reference", work), log, tick, ask).value

        tick()
        with ExitStack() as stack:
            asked = Call(call.job, "reference", call.work, ends_process=True)
            reference = cache(lambda: stack.enter_context(self._lent(asked)))
            return stack.enter_context(self._lent(call)).run(call, log, tick, ask)

    def close(self) -> None:
        """End the warm workers now, and each busy one at its next tick."""
        self.is_closed = True
        self._end_warm()

    @contextmanager
    def _lent(self, call: Call) -> Iterator[_Process]:
        job, side = call.job, call.side
        process = self._take(job, side)
        try:
            if job.runner == "compiled" and side != "reference":
                self._end_warm()  # a compile wants the memory
            elif self._looks_ahead:
                self._warm_up(call)
            yield process
        except BaseException:
            process.end()
            raise
        self._give_back(process, call)

    def _take(self, job: Job, side: Side) -> _Process:
        with self._lock:
            recipe, warm = self._recipe(job, side), self._warm.pop(side, None)
        if warm and warm.recipe == recipe and warm.is_alive:
            return warm
        if warm:
            warm.end()
        return _Process(recipe, Path(self._scratch.name))

    def _warm_up(self, call: Call) -> None:
        """While one worker has this call, the others import."""
        sides: list[Side] = ["candidate"] if call.job.runner == "traced" else []
        if not is_reusable(call):
            sides.append("reference")
        with self._lock:
            for side in sides:
                self._warm[side] = self._take(call.job, side)

    def _give_back(self, process: _Process, call: Call) -> None:
        spent: _Process | None = process
        with self._lock:
            if is_reusable(call) and not self.is_closed:
                spent, self._warm[call.side] = self._warm.get(call.side), process
        if spent:
            spent.end()

    def _end_warm(self) -> None:
        with self._lock:
            while self._warm:
                self._warm.popitem()[1].end()

    def _recipe(self, job: Job, side: Side) -> _Recipe:
        libraries = job.plan.environment(side)
        python = str(libraries.python) if libraries else sys.executable
        return _Recipe(
            python=python,
            directory=os.getcwd(),
            variables=worker_environment(job, side, python, Path(self._scratch.name)),
            imports=_FRAMEWORKS[job.runner if side in ("candidate", "baseline") else side],
            libraries=libraries,
            code=job.plan.code[PACKAGE.name],
        )


def is_reusable(call: Call) -> bool:
    """Say whether the process that has this call may serve another."""
    is_plain = is_plain_reference(call.job.plan.reference) and not call.ends_process
    return call.side == "reference" and is_plain
