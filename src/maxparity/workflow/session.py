"""The Snakefile's view of a run."""

import atexit
import logging
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NoReturn

from filelock import FileLock, Timeout

from maxparity.errors import InputError, MaxparityError
from maxparity.plan import resources
from maxparity.plan.cases import read_cases
from maxparity.plan.config import Config, parse_config, user_path
from maxparity.plan.resolve import resolve
from maxparity.plan.route import CHECKPOINTS, FORKS
from maxparity.records.plan import Plan
from maxparity.store import layout
from maxparity.store.digests import write_atomically
from maxparity.store.usage import in_use
from maxparity.workflow import invocation
from maxparity.workflow.case import Case
from maxparity.workflow.ending import end_run, end_sheet
from maxparity.workflow.folder import JobError, RunFolder
from maxparity.workflow.processes import say

ONLY = ""  # the name of the case when there is no sheet


class Session:
    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self._workflow, self._held = workflow, ExitStack()
        self._on_cluster = workflow.is_main_process and invocation.is_on_cluster()
        self._refused: dict[str, str] = {}
        out = str(config.get("out") or "").strip() or Config().out
        self.folder = RunFolder(user_path(out))
        if workflow.is_main_process:  # a cluster job takes the plans as they were submitted
            self._begin(config)
        folders = self.folder.case_folders() or {ONLY: self.folder}
        self._cases = {
            name: Case(folder, self.folder.receipts)
            for name, folder in folders.items()
            if folder.plan.exists()
        }
        self._settle()

    def receipt(self, stage: str) -> str:
        return str(self.folder.receipts / f"{stage}-{{key}}")

    def case_receipt(self) -> str:
        return str(self.folder.receipts / "report_of-{case}")

    def log(self, stage: str, suffix: str = "-{key}") -> str:
        return str(self.folder.logs / f"{stage}{suffix}.log")

    def needs(self, stage: str) -> Callable[[Any], list[str]]:
        """Return the input function of a stage's rule."""

        def receipts(wildcards: Any) -> list[str]:
            name, case = self._owner(stage, wildcards)
            return [str(case.receipt(needed)) for needed in case.route.needs(name)]

        return receipts

    def out(self, stage: str) -> Callable[[Any], str]:
        """Return what gives a job the folder that holds its plan."""
        return lambda wildcards: str(self._owner(stage, wildcards)[1].folder.out)

    def resources(self, stage: str) -> dict[str, Any]:
        runs_max = stage in (*resources.RUNS_CANDIDATE, "dump_baseline", "{check}")
        if not any(case.route.plan.on_cluster for case in self._cases.values()):
            return {"max_processes": int(runs_max)}

        def of(ask: Callable[[Plan, str, int], Any]) -> Callable[[Any, int], Any]:
            def resource(wildcards: Any, attempt: int) -> Any:
                name, case = self._owner(stage, wildcards)
                return ask(case.route.plan, name, attempt)

            return resource

        return {
            "mem_mb": of(resources.memory_mb),
            "runtime": of(resources.minutes),
            "cpus_per_task": of(lambda plan, *_: resources.cpus(plan)),
            "gres": of(lambda plan, name, _: resources.gres(plan, name)),
        }

    def evidence(self, checkpoints: Any, name: str = ONLY) -> list[str]:
        """Return the receipts that a report needs. Snakemake asks again after each checkpoint."""
        if name not in self._cases:
            return [self.case_receipt().format(case=case) for case in self._cases]
        self._settle()
        case, route = self._cases[name], self._cases[name].route
        for stage in (stage for stage in case.stages() if stage in CHECKPOINTS):
            getattr(checkpoints, stage).get(key=route.key(stage))
        return [str(case.receipt(stage)) for stage in case.stages() if stage not in FORKS]

    def head_start(self, name: str = ONLY) -> list[str]:
        """Return what is to start before the first checkpoint has passed."""
        case = self._cases.get(name)
        return [str(case.receipt(stage)) for stage in case.early] if case else []

    def report_files(self, mark: Callable[..., Any]) -> list[Any]:
        """Declare outputs for `snakemake --report` alone. With none, a report always runs."""
        if not invocation.makes_own_report():
            return []
        names = layout.OUTPUTS if ONLY in self._cases else layout.SUMMARIES
        return [mark(str(self.folder.out / name), category="maxparity") for name in names]

    def start(self) -> None:
        """Begin a real run, as opposed to a dry one."""
        self._withdraw()
        if self._workflow.non_local_exec and not self._on_cluster:
            _exit(InputError("Choose a cluster's executor with --profile or --executor."))
        # Once a job has explained itself, Snakemake's account of its exit status adds nothing.
        logging.getLogger("snakemake.logging").addFilter(
            lambda record: record.levelno < logging.ERROR or not self._is_explained()
        )
        if ONLY in self._cases:
            atexit.register(end_run, self._cases[ONLY])
        else:
            self._workflow.scheduler.keepgoing = True  # one case must not stop the others
            atexit.register(end_sheet, self.folder, self._cases, self._refused)

    def _owner(self, stage: str, wildcards: Any) -> tuple[str, Case]:
        """Cases that share a key share its job, and the first of them lends its plan."""
        name = stage.format_map(wildcards)
        cases = [case for case in self._cases.values() if case.has_key(name, wildcards.key)]
        return name, next((c for c in cases if name in (*c.stages(), *c.early)), cases[0])

    def _is_explained(self) -> bool:
        errors = [*self.folder.receipts.glob("*.error"), JobError.path(self.folder.last_words)]
        return ONLY not in self._cases or any(p.exists() for p in (*errors, self.folder.last_words))

    def _settle(self) -> None:
        for case in self._cases.values() if self._workflow.is_main_process else ():
            case.settle()

    def _withdraw(self) -> None:
        for folder in (self.folder, *self.folder.case_folders().values()):
            folder.withdraw_verdict()

    def _begin(self, config: Mapping[str, Any]) -> None:
        try:
            self._take_folder()
        except (MaxparityError, OSError) as error:
            _exit(error)
        try:
            shutil.rmtree(self.folder.receipts, ignore_errors=True)
            self.folder.receipts.mkdir()
            origins = self._origins(config)
            if sheet := parse_config(config, origins).cases:
                self._plan_sheet(config, origins, sheet)
            else:
                self.folder.cases.unlink(missing_ok=True)
                self._plan(self.folder, config, origins)
        except (MaxparityError, OSError) as error:
            self._withdraw()
            _exit(error)

    def _take_folder(self) -> None:
        if set("{}:") & set(str(self.folder.out)):
            raise InputError(f"out: '{self.folder.out}' holds a brace or a colon. Choose another.")
        self.folder.work.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.folder.work / "lock", thread_local=False)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another run is using {self.folder.out}. Wait for it, or set another 'out'."
            ) from None

    def _plan_sheet(self, config: Mapping[str, Any], origins: dict[str, str], sheet: str) -> None:
        cases = read_cases(user_path(sheet))
        self.folder.cases.write_text("\n".join(cases), encoding="utf-8")
        for name, folder in self.folder.case_folders().items():
            own = {**config, **cases[name], "cases": None, "out": str(folder.out)}
            try:
                self._plan(folder, own, origins | dict.fromkeys(cases[name], sheet))
            except MaxparityError as error:
                self._refused[name] = str(error)

    def _plan(self, folder: RunFolder, config: Mapping[str, Any], origins: dict[str, str]) -> None:
        folder.work.mkdir(parents=True, exist_ok=True)
        for stale in (folder.plan, folder.last_words, JobError.path(folder.last_words)):
            stale.unlink(missing_ok=True)
        shutil.rmtree(folder.work / "ports", ignore_errors=True)
        plan = resolve(parse_config(config, origins), invocation.words(), self._on_cluster)
        self._held.enter_context(in_use(plan.store))
        write_atomically(folder.plan, plan.model_dump_json().encode())
        for warning in plan.warnings:
            say("warning", warning)

    def _origins(self, config: Mapping[str, Any]) -> dict[str, str]:
        """Say where each key was last set."""
        settings = self._workflow.config_settings
        return (
            dict.fromkeys(config, "config/config.yaml")
            | dict.fromkeys(settings.overwrite_config, " or ".join(map(str, settings.configfiles)))
            | dict.fromkeys(settings.config or {}, "--config")
        )


def _exit(error: Exception) -> NoReturn:
    print(f"maxparity: {error}", file=sys.stderr)
    raise SystemExit(2)
