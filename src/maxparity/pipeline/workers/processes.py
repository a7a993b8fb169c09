"""Runs a step in a child process, with a log and signs of life."""

import re
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import psutil

from maxparity.errors import InputError, OutOfMemory, StageError
from maxparity.pipeline.job import Job
from maxparity.pipeline.stage import Step
from maxparity.pipeline.workers.pool import Tick, Workers
from maxparity.pipeline.workers.worker import NO_SPACE, REFUSAL, Order

HEARTBEAT_SECONDS = 20
SHOWN_LINES = 14
_NATIVE_STACK = ("Current thread 0x", "Thread 0x")
_NO_MEMORY = re.compile(r"\bMemoryError|bad_alloc|can('t|not) allocate memory", re.IGNORECASE)

Launch = Callable[[Order, Tick], int]  # runs a step, and returns its exit status


def say(stage: str, text: str) -> None:
    print(f"[{stage}] {text}", file=sys.stderr, flush=True)


def clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"


def launch_alone(order: Order, tick: Tick) -> int:
    """Use a worker that ends with the step."""
    parents = _launchers()

    def until_abandoned() -> None:
        if not all(map(_is_alive, parents)):
            raise StageError(f"{order.job.stage} was abandoned: the run that started it is gone.")
        tick()

    with closing(Workers(looks_ahead=False)) as workers:
        return workers.run(order, until_abandoned)


class ChildProcesses:
    """Runs the steps of one stage."""

    def __init__(self, stage: str, log: Path, launch: Launch = launch_alone) -> None:
        self._stage, self._log, self._launch = stage, log, launch
        self._started = self._last_beat = time.monotonic()

    def __call__(self, job: Job, step: Step) -> None:
        module, function = step.work.__module__, step.work.__name__
        order = Order(job=job, side=step.side, module=module, function=function, log=self._log)
        self._log.touch()
        status = self._launch(order, self._tick)
        if (job.scratch / REFUSAL).exists():
            raise InputError((job.scratch / REFUSAL).read_text(encoding="utf-8"))
        if status == NO_SPACE:
            raise InputError(
                f"{self._stage} found no room on the disk of {job.plan.store}, and stored nothing. "
                "Free some, with `maxparity gc` for one, and run again to resume."
            )
        if status:
            lacked = status == 128 + signal.SIGKILL or _NO_MEMORY.search("".join(self._tail(3)))
            raise (OutOfMemory if lacked else StageError)(self._describe_crash(status))

    def _tick(self) -> None:
        now = time.monotonic()
        if now - self._last_beat >= HEARTBEAT_SECONDS:
            self._last_beat = now
            doing = re.sub(r"^[\d:. ]+(INFO:)?", "", "".join(self._tail(1))).strip()[:60]
            elapsed = f"running for {clock(now - self._started)}"
            say(self._stage, " | ".join(filter(None, [elapsed, doing, f"log: {self._log}"])))

    def _tail(self, lines: int) -> list[str]:
        with self._log.open("rb") as log:
            log.seek(max(self._log.stat().st_size - 16384, 0))
            text = log.read().decode(errors="replace")
        return [line for line in text.splitlines() if line.strip()][-lines:]

    def _describe_crash(self, status: int) -> str:
        how = f"exit status {status}"
        if status > 128:
            how = signal.strsignal(status - 128) or how
        if status == 128 + signal.SIGKILL:
            how += ", which usually means that memory ran out"
        lines, part = self._tail(200), "Its log ends"
        # The stack of a native crash has its innermost call first. The main thread comes last.
        starts = [at for at, line in enumerate(lines) if line.startswith(_NATIVE_STACK)]
        if starts and status > 128:
            lines, part = lines[starts[-1] :][:SHOWN_LINES], "It was in"
        shown = "\n".join(f"    {line[:300]}" for line in lines[-SHOWN_LINES:])
        return (
            f"{self._stage} crashed ({how}). {part}:\n{shown}\n"
            f"The whole log is {self._log}. Finished stages are kept for the next run."
        )


def _launchers() -> list[psutil.Process]:
    """Return the process that started this job, and Snakemake behind it if that is a shell."""
    parents = psutil.Process().parents()
    is_shell = bool(parents) and parents[0].name().endswith("sh") and "-c" in parents[0].cmdline()
    return parents[: 2 if is_shell else 1]


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
