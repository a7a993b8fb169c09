"""The processes that run steps.

Importing MAX or PyTorch takes longer than most steps. So one process serves all of the reference's
steps, and a process for a traced step imports MAX before its turn. That one runs a single step,
since it loads the port. It cannot be forked from another: MAX starts threads as it is imported.
"""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from threading import Lock
from typing import IO

from maxparity.plan.debug import debug_environment
from maxparity.records.base import RunnerName
from maxparity.records.plan import Environment, Plan
from maxparity.stages.protocol import STAGES
from maxparity.stages.stage import Side
from maxparity.stages.worker import Order, imports_of
from maxparity.store.layout import PACKAGE
from maxparity.workflow import guard
from maxparity.workflow.compile_cache import cache_apart
from maxparity.workflow.environment import child_environment

TICK_SECONDS = 0.25
Tick = Callable[[], None]  # called while a step runs. It raises to end the step


@dataclass(frozen=True)
class _Recipe:
    """Two processes of one recipe can stand for each other."""

    side: Side
    python: str
    variables: dict[str, str]
    imports: tuple[str, ...]
    libraries: Environment | None
    code: str


class _Worker:
    def __init__(self, recipe: _Recipe, log: IO[bytes] | None = None) -> None:
        """Without a log it is started ahead of its step, and imports meanwhile."""
        self.recipe, self.is_ready = recipe, False
        self.connection, theirs = Pipe()
        command = [recipe.python, "-P", "-m", "maxparity.stages.worker", str(theirs.fileno())]
        command += [] if log else recipe.imports
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-S", guard.__file__, *command],
                env=recipe.variables,
                stdin=subprocess.PIPE,
                stdout=log or subprocess.DEVNULL,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def wait(self, tick: Tick) -> bool:
        """Wait until it is ready for an order, or has ended. Say whether it is ready."""
        while not self.is_ready and self.process.poll() is None:
            if self.connection.poll(TICK_SECONDS):
                try:
                    self.is_ready = self.connection.recv_bytes() == b""
                except (EOFError, ConnectionError):
                    self.process.wait()
            else:
                tick()
        return self.process.poll() is None

    def run(self, order: Order, tick: Tick) -> int:
        if self.wait(tick):
            self.is_ready = False
            with suppress(ConnectionError):  # then its exit status says why
                self.connection.send_bytes(order.model_dump_json().encode())
        return 0 if self.wait(tick) else self.process.returncode

    def end(self) -> None:
        with self.process, self.connection, suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)


class Workers:
    def __init__(self, looks_ahead: bool = True) -> None:
        self._looks_ahead, self._lock = looks_ahead, Lock()
        self._idle: list[_Worker] = []
        self._scratch = tempfile.TemporaryDirectory(prefix="maxparity-")

    def run(self, order: Order, tick: Tick) -> int:
        """Run a step, and return its exit status."""
        job = order.job
        if job.runner == "compiled" and order.side != "reference":
            self._retire(lambda _: True)  # a compile wants the memory
        recipe = self._recipe(job.plan, order.side, job.runner, job.stage)
        with self._lock:
            spare = next((worker for worker in self._idle if worker.recipe == recipe), None)
            self._idle = [worker for worker in self._idle if worker is not spare]
        if self._looks_ahead:
            for side in STAGES[job.stage].warms:
                self.prepare(job.plan, side)
        worker = spare
        try:
            if worker is None or not worker.wait(tick):  # a new one logs why it cannot start
                with order.log.open("ab") as log:
                    worker = _Worker(recipe, log)
            return worker.run(order, tick)
        finally:
            for used in filter(None, {spare, worker}):
                self._release(used)

    def prepare(self, plan: Plan, side: Side, count: int = 1) -> None:
        """Have so many processes of that side waiting, if its steps can use one."""
        if side == "candidate" and not plan.traces:
            return
        recipe = self._recipe(plan, side, "traced", "")
        self._retire(lambda other: other.side == side and other != recipe)
        with self._lock:
            waiting = sum(worker.recipe == recipe for worker in self._idle)
            self._idle += [_Worker(recipe) for _ in range(count - waiting)]

    def close(self) -> None:
        self._retire(lambda _: True)
        self._scratch.cleanup()

    def _release(self, worker: _Worker) -> None:
        if worker.is_ready and worker.process.poll() is None:
            self._retire(lambda other: other.side == worker.recipe.side == "reference")
            with self._lock:
                self._idle.append(worker)
        else:
            worker.end()

    def _retire(self, is_done: Callable[[_Recipe], bool]) -> None:
        with self._lock:
            for worker in [worker for worker in self._idle if is_done(worker.recipe)]:
                self._idle.remove(worker)
                worker.end()

    def _recipe(self, plan: Plan, side: Side, runner: RunnerName, stage: str) -> _Recipe:
        libraries = plan.environment(side)
        python = str(libraries.python) if libraries else sys.executable
        with self._lock:
            variables = child_environment(plan, python, Path(self._scratch.name))
        variables |= cache_apart(plan, side, variables)
        # The control is compiled once, whatever the options are.
        if runner != "traced" and side != "reference" and not stage.startswith("validate_"):
            variables |= debug_environment(plan.candidate.debug)
        imports = imports_of(plan, side, runner)
        return _Recipe(side, python, variables, imports, libraries, plan.code[PACKAGE.name])
