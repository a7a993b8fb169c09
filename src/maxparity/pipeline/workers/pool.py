"""The processes that run steps.

Importing MAX or PyTorch takes longer than most steps. So one process serves all of the reference's
steps, and a process for a traced step imports MAX before its turn. That one loads the port once, so
it runs a single step, or the later ones that take the model it built. It cannot be forked from
another: MAX starts threads as it is imported.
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

from maxparity.pipeline.protocol import STAGES
from maxparity.pipeline.stage import Side
from maxparity.pipeline.workers import guard
from maxparity.pipeline.workers.compile_cache import cache_apart
from maxparity.pipeline.workers.environment import child_environment
from maxparity.pipeline.workers.worker import BUILT, IDLE, SPENT, Order, imports_of
from maxparity.plan.reads import is_plain_reference
from maxparity.plan.settings.debug import debug_environment
from maxparity.records.base import RunnerName
from maxparity.records.plan import Environment, Plan
from maxparity.store.layout import PACKAGE

TICK_SECONDS = 0.25
EXIT_SECONDS = 30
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
        self.recipe = recipe
        self.answer: bytes | None = None  # to its last order
        self.built_for: tuple[str, Path] | None = None  # the run whose model it keeps
        self.connection, theirs = Pipe()
        command = [
            recipe.python,
            "-P",
            "-m",
            "maxparity.pipeline.workers.worker",
            str(theirs.fileno()),
        ]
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
        """Wait until it has answered, or has ended. Say whether it has answered."""
        while self.answer is None:
            if self.connection.poll(TICK_SECONDS):
                try:
                    self.answer = self.connection.recv_bytes()
                except (EOFError, ConnectionError):
                    self.process.wait()
                    break
            elif self.process.poll() is not None and not self.connection.poll():
                break
            else:
                tick()
        return self.answer is not None

    def is_ready(self, tick: Tick) -> bool:
        return self.wait(tick) and self.process.poll() is None

    def run(self, order: Order, tick: Tick) -> int:
        if self.wait(tick):
            self.answer = None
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
        self._lent: list[_Recipe] = []  # of the busy workers that will serve again
        self._scratch = tempfile.TemporaryDirectory(prefix="maxparity-")

    def run(self, order: Order, tick: Tick) -> int:
        """Run a step, and return its exit status."""
        job = order.job
        if job.runner == "compiled" and order.side != "reference":
            self._retire(lambda _: True)  # a compile wants the memory
        if STAGES[job.stage].ends_built:
            self._retire(lambda worker: worker.built_for is not None)
        recipe = self._recipe(job.plan, order.side, job.runner, job.stage)
        run = (job.plan.run_id, job.plan.out)
        lent = [recipe] * order.is_shareable
        with self._lock:
            self._lent += lent
        spare = self._take(recipe, run) if STAGES[job.stage].takes_built else None
        spare = spare or self._take(recipe, None)
        if self._looks_ahead:
            for side in STAGES[job.stage].warms:
                self.prepare(job.plan, side)
        worker = spare
        try:
            if worker is None or not worker.is_ready(tick):  # a new one logs why it cannot start
                with order.log.open("ab") as log:
                    worker = _Worker(recipe, log)
            return worker.run(order, tick)
        finally:
            for used in filter(None, {spare, worker}):
                self._release(used, run)
            if lent:
                self._lent.remove(recipe)
            if order.runs_own_code:
                self.prepare(job.plan, order.side)

    def prepare(self, plan: Plan, side: Side, count: int = 1) -> None:
        """Have so many processes of that side waiting, if its steps can use one."""
        if side == "candidate" and not plan.traces:
            return
        recipe = self._recipe(plan, side, "traced", "")
        self._retire(lambda other: other.recipe.side == side and other.recipe != recipe)
        with self._lock:
            waiting = sum(w.recipe == recipe and not w.built_for for w in self._idle)
            waiting += self._lent.count(recipe)
            self._idle += [_Worker(recipe) for _ in range(count - waiting)]

    def load_reference(self, plan: Plan) -> None:
        """Start the reference's process, and have it load a small model before its first step."""
        if is_plain_reference(plan.reference):
            worker = _Worker(self._recipe(plan, "reference", "traced", ""))
            worker.connection.send_bytes(plan.reference.model_dump_json().encode())
            with self._lock:
                self._idle.append(worker)

    def close(self) -> None:
        self._retire(lambda _: True)
        self._scratch.cleanup()

    def _take(self, recipe: _Recipe, built_for: tuple[str, Path] | None) -> _Worker | None:
        with self._lock:
            for worker in self._idle:
                if (worker.recipe, worker.built_for) == (recipe, built_for):
                    self._idle.remove(worker)
                    return worker
        return None

    def _release(self, worker: _Worker, run: tuple[str, Path]) -> None:
        if worker.answer == SPENT:  # its exit handlers remove what the port left behind
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(EXIT_SECONDS)
        if worker.answer not in (IDLE, BUILT) or worker.process.poll() is not None:
            return worker.end()
        if worker.answer == BUILT:
            self._retire(lambda other: other.built_for is not None)
            worker.built_for = run
        self._retire(lambda other: other.recipe.side == worker.recipe.side == "reference")
        with self._lock:
            return self._idle.append(worker)

    def _retire(self, is_done: Callable[[_Worker], bool]) -> None:
        with self._lock:
            for worker in [worker for worker in self._idle if is_done(worker)]:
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
