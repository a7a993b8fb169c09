"""The Snakefile's view of a run.

Snakemake never owns the store. Its rules output empty receipts named by key, and a receipt
exists only while its entry is whole, so Snakemake starts exactly the stages that are stale.
"""

import atexit
import logging
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from filelock import FileLock, Timeout

from maxparity.errors import DamagedEntryError, InputError, MaxparityError
from maxparity.plan.config import Config, parse_config, user_path
from maxparity.plan.resolve import resolve
from maxparity.plan.route import FORKS, NEEDS, Route
from maxparity.store.digests import write_atomically
from maxparity.workflow.build import is_current
from maxparity.workflow.folder import RunFolder
from maxparity.workflow.processes import say


class Session:
    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self._workflow = workflow
        self._settled: dict[str, bool] = {}
        out = str(config.get("out") or "").strip() or Config().out
        self.folder = RunFolder(user_path(out))
        if not workflow.is_main_process:  # a cluster job: take the plan as it was submitted
            self.route = Route(self.folder.read_plan())
            return
        try:
            self._lock = self._take_folder()
        except (MaxparityError, OSError) as error:
            _exit(error)
        try:
            self._plan(config)
        except (MaxparityError, OSError) as error:
            self.folder.withdraw_verdict()
            _exit(error)

    @property
    def out(self) -> str:
        return str(self.folder.out)

    def receipt(self, stage: str) -> str:
        return str(self.folder.receipts / f"{stage}-{{key}}")

    def log(self, stage: str, suffix: str = "-{key}") -> str:
        return str(self.folder.logs / f"{stage}{suffix}.log")

    def needs(self, stage: str) -> Callable[[Any], list[str]]:
        """Return the input function of a stage's rule."""
        return lambda _: self._receipts(NEEDS[stage])

    def evidence(self, checkpoints: Any) -> list[str]:
        """Return the receipts that the report needs. Snakemake asks again after each checkpoint."""
        self._settle()
        checkpoints.preflight.get(key=self.route.key("preflight"))
        checkpoints.gate.get(key=self.route.key("gate"))
        if self.route.gate_is_open():
            checkpoints.fork.get(key=self.route.key("fork"))
        return self._receipts(list(self.route.stages()))

    def start(self) -> None:
        """Begin a real run, as opposed to a dry one."""
        self.folder.withdraw_verdict()
        if self._workflow.non_local_exec and not self.route.plan.config["devices"]:
            _exit(InputError("On a cluster, devices are never guessed. Set devices=gpu or cpu."))
        # Once a job has explained itself, Snakemake's account of its exit status adds nothing.
        logging.getLogger("snakemake.logging").addFilter(
            lambda record: record.levelno < logging.ERROR or not self.folder.last_words.exists()
        )
        atexit.register(self._say_last_words)

    def _take_folder(self) -> FileLock:
        if set("{}:") & set(str(self.folder.out)):
            raise InputError(f"out: '{self.folder.out}' holds a brace or a colon. Choose another.")
        self.folder.work.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder.work / "lock", thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another run is using {self.folder.out}. Wait for it, or set another 'out'."
            ) from None
        return lock

    def _plan(self, config: Mapping[str, Any]) -> None:
        self.folder.last_words.unlink(missing_ok=True)
        for stale in (self.folder.receipts, self.folder.work / "ports"):
            shutil.rmtree(stale, ignore_errors=True)
        self.folder.receipts.mkdir()
        plan = resolve(parse_config(config, self._origins(config)))
        plan.store.mkdir(parents=True, exist_ok=True)
        write_atomically(self.folder.plan, plan.model_dump_json().encode())
        self.route = Route(plan)
        self._settle()

    def _origins(self, config: Mapping[str, Any]) -> dict[str, str]:
        """Say where each key was last set."""
        settings = self._workflow.config_settings
        return (
            dict.fromkeys(config, "config/config.yaml")
            | dict.fromkeys(settings.overwrite_config, " or ".join(map(str, settings.configfiles)))
            | dict.fromkeys(settings.config or {}, "--config")
        )

    def _settle(self) -> None:
        """Write a receipt for each stage that the store already holds, as far as keys are known."""
        if not self._workflow.is_main_process:
            return
        for stage, needs in NEEDS.items():
            if not all(self._settled.get(name) for name in needs) or self._settled.get(stage):
                continue
            receipt = Path(self._receipts([stage])[0])
            if not receipt.exists() and self._is_stored(stage):
                receipt.touch()
            self._settled[stage] = receipt.exists()

    def _is_stored(self, stage: str) -> bool:
        try:
            return stage in FORKS or is_current(self.route.entry(stage), self.route.plan)
        except DamagedEntryError as error:
            if stage not in self._settled:
                say(stage, f"{error} It will be rebuilt.")
            return False

    def _receipts(self, stages: list[str]) -> list[str]:
        return [self.receipt(stage).format(key=self.route.key(stage)) for stage in stages]

    def _say_last_words(self) -> None:
        with suppress(FileNotFoundError):
            sys.stderr.flush()
            words = self.folder.last_words.read_text(encoding="utf-8")
            stream = sys.stderr if words.startswith("maxparity:") else sys.stdout
            print(f"\n{words}", file=stream, flush=True)


def _exit(error: Exception) -> NoReturn:
    print(f"maxparity: {error}", file=sys.stderr)
    raise SystemExit(2)
