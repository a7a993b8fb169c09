"""Runs a step in a child process, with a log and signs of life."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from maxparity.errors import InputError, StageError
from maxparity.plan.debug import debug_environment
from maxparity.records.plan import Plan
from maxparity.stages.job import Job
from maxparity.stages.stage import Step
from maxparity.stages.worker import NO_SPACE, REFUSAL
from maxparity.store.digests import cache_folder
from maxparity.store.layout import COMPILE_CACHE, PACKAGE
from maxparity.workflow import guard
from maxparity.workflow.compile_cache import cache_apart

HEARTBEAT_SECONDS = 20
SHOWN_LINES = 14
_NATIVE_STACK = ("Current thread 0x", "Thread 0x")
_QUIET = {
    "MAX_SERVE_DISABLE_TELEMETRY": "1",
    "MODULAR_TELEMETRY_ENABLED": "0",
    "MODULAR_CRASH_REPORTING_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PYTHONUNBUFFERED": "1",
}


def say(stage: str, text: str) -> None:
    print(f"[{stage}] {text}", file=sys.stderr, flush=True)


def clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"


class ChildProcesses:
    """Runs the steps of one stage."""

    def __init__(self, stage: str, log: Path) -> None:
        self._stage, self._log = stage, log
        self._started = self._last_beat = time.monotonic()
        self._parents = _launchers()

    def __call__(self, job: Job, step: Step) -> None:
        job_file = job.scratch / "job.json"
        job_file.write_text(job.model_dump_json(), encoding="utf-8")
        side = job.plan.environment(step.side)
        python = str(side.python) if side else sys.executable
        worker = [python, "-P", "-m", "maxparity.stages.worker", str(job_file), step.side]
        worker += [step.work.__module__, step.work.__name__]
        environment = child_environment(job.plan, python, job.scratch)
        environment |= cache_apart(job.plan, step.side, environment)
        # The control is compiled once, whatever the options are.
        if job.runner != "traced" and not self._stage.startswith("validate_"):
            environment |= debug_environment(job.plan.candidate.debug)
        with self._log.open("ab") as log:
            child = subprocess.Popen(
                [sys.executable, "-P", "-S", guard.__file__, *worker],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        with child:
            try:
                status = self._wait(child)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
        if (job.scratch / REFUSAL).exists():
            raise InputError((job.scratch / REFUSAL).read_text(encoding="utf-8"))
        if status == NO_SPACE:
            raise InputError(
                f"{self._stage} found no room on the disk of {job.plan.store}, and stored nothing. "
                "Free some, with `maxparity gc` for one, and run again to resume."
            )
        if status:
            raise StageError(self._describe_crash(status))

    def _wait(self, child: subprocess.Popen[bytes]) -> int:
        while True:
            with suppress(subprocess.TimeoutExpired):
                return child.wait(timeout=1)
            if not all(map(_is_alive, self._parents)):
                raise StageError(f"{self._stage} was abandoned: the run that started it is gone.")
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


def child_environment(plan: Plan, python: str, scratch: Path) -> dict[str, str]:
    # Snakemake sets these from --cores, which here only limits how many stages run at once.
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    environment.pop("MODULAR_DEBUG", None)  # the plan holds it
    environment |= plan.threads | plan.settings | _QUIET
    if plan.on_cluster:  # the submitting host has downloaded everything
        environment["HF_HUB_OFFLINE"] = "1"
        environment.setdefault("MODULAR_CACHE_DIR", str(plan.store / COMPILE_CACHE))
    if environment.pop("PYTHONDONTWRITEBYTECODE", None):
        # Without bytecode each step takes seconds longer to start. Keep it out of the way instead.
        environment.setdefault("PYTHONPYCACHEPREFIX", str(cache_folder() / "bytecode"))
    if python != sys.executable:
        # Lend this package, and nothing else of this environment, to the other interpreter.
        link = scratch / "library" / PACKAGE.name
        if not link.exists():
            link.parent.mkdir()
            link.symlink_to(PACKAGE)
        paths = [str(link.parent), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return environment
