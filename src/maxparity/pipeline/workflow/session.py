"""The Snakefile's view of a run.

Reading the Snakefile changes nothing. The run is planned when Snakemake first asks for a target's
inputs, and by then it is known whether the run is a real one.
"""

import atexit
import gc
import logging
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

from maxparity.errors import InputError, MaxparityError
from maxparity.pipeline.protocol import STAGES
from maxparity.pipeline.workers.processes import say
from maxparity.pipeline.workers.sharing import shared_workers
from maxparity.pipeline.workflow import invocation, own_report
from maxparity.pipeline.workflow.case import Case
from maxparity.pipeline.workflow.ending import end_run, end_sheet, stop_on_sigterm
from maxparity.pipeline.workflow.folder import JobError, RunFolder
from maxparity.pipeline.workflow.planning import Planner
from maxparity.pipeline.workflow.retries import limit_retries
from maxparity.plan.settings.as_typed import as_typed
from maxparity.plan.settings.config import parse_config, user_path
from maxparity.store import layout
from maxparity.store.checkpoints.models import NotCachedError, no_downloads
from maxparity.store.digests import digest_value

ONLY = ""  # the name of the case when there is no sheet
# Snakemake reads braces and angle brackets in a path, so it is given none of the user's.
RECEIPTS = Path(".snakemake/maxparity")


class Session:
    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self._workflow, self._held = workflow, ExitStack()
        self.is_module = not workflow.modifier.is_main_snakefile()
        self.on_cluster = not workflow.is_main_process or invocation.is_on_cluster()
        try:
            self._config = self._as_typed(config)
            self.folder = RunFolder(user_path(parse_config({"out": self._config.get("out")}).out))
        except InputError as error:
            _exit(error)
        self.base = RECEIPTS / digest_value(str(self.folder.out))[:8]
        self._run = ""
        self._cases: dict[str, Case] = {}
        if not self.is_module:  # Snakemake takes this only while it reads the Snakefile
            workflow.report(str(own_report.CAPTIONS / "workflow.rst"))

    def evidence(self, checkpoints: Any, target: str = "") -> Callable[[Any], list[str]]:
        """Return what gives the receipts that a report needs. It is asked after each checkpoint."""

        def receipts(wildcards: Any) -> list[str]:
            self._begin(target)
            if self.is_module:  # or Snakemake passes over a report that waits for a checkpoint
                self._workflow.dag.forcefiles.update(map(str, self._report_paths()))
            name = wildcards.get("case", ONLY)
            if name not in self._cases:
                return [str(self.base / self._run / f"report_of-{case}") for case in self._cases]
            case = self._cases[name]
            case.settle()
            known = case.route.known()
            for stage in (stage for stage in known if STAGES[stage].is_checkpoint):
                getattr(checkpoints, stage).get(run=self._run, key=case.route.key(stage))
            return [str(case.receipt(stage)) for stage in known if STAGES[stage].steps]

        return receipts

    def early_stages(self, wildcards: Any) -> list[str]:
        """Return what is to start before the first checkpoint has passed."""
        case = self._cases.get(wildcards.get("case", ONLY))
        return [str(case.receipt(stage)) for stage in case.early] if case else []

    def report_files(self, mark: Callable[..., Any]) -> list[Any]:
        """Declare outputs only where Snakemake needs them. With none, a report always runs."""
        if not (self.is_module or invocation.makes_own_report()):
            return []
        return [own_report.marked(path, mark) for path in self._report_paths()]

    def _report_paths(self) -> list[Path]:
        names = layout.SUMMARIES if self._config.get("cases") else layout.OUTPUTS
        out = Path(parse_config({"out": self._config.get("out")}).out).expanduser()
        return [out / name for name in names]

    def out(self, wildcards: Any) -> str:
        return str(self.folder.out / wildcards.get("case", ONLY))

    def owner(self, stage: str, wildcards: Any) -> Case:
        """Cases that share a key share its job, and the first of them lends its plan."""
        if not self._run:  # a cluster's job takes the plans as they were submitted
            self._open(self.folder, wildcards.run)
        cases = [case for case in self._cases.values() if case.has_key(stage, wildcards.key)]
        return next((case for case in cases if stage in case.stages()), cases[0])

    def take_over(self) -> None:
        """Set up what is ours to decide only when no other workflow includes this one."""
        if self._workflow.non_local_exec and not self.on_cluster:
            _exit(InputError("Choose a cluster's executor with --profile or --executor."))
        stop_on_sigterm()
        gc.freeze()  # or each collection, and Python's exit, visits all that was imported
        if self.on_cluster:
            limit_retries(self._workflow.scheduler)
        else:  # its timer would keep Snakemake for a second after the last job
            self._workflow.scheduler.job_rate_limiter = None
        # Once a job has explained itself, Snakemake's account of its exit status adds nothing.
        logging.getLogger("snakemake.logging").addFilter(
            lambda record: record.levelno < logging.ERROR or not self._is_explained()
        )
        if ONLY not in self._cases:
            self._workflow.scheduler.keepgoing = True  # one case must not stop the others

    def _begin(self, target: str) -> None:
        if self._run:
            return
        workflow = self._workflow
        is_real = workflow.executor_plugin is not None and not (workflow.dryrun or workflow.touch)
        atexit.register(self._held.close)
        scratch = None if is_real else self._held.enter_context(tempfile.TemporaryDirectory())
        folder = RunFolder(Path(scratch)) if scratch else self.folder
        targets = {target, *map(str, workflow.dag_settings.targets)}
        planner = Planner(folder, targets, self.on_cluster, self._held if is_real else None)
        try:
            with ExitStack() if is_real else no_downloads():
                planner.plan(self._config, self._origins())
        except NotCachedError as error:
            say("dry run", f"{error} Only a real run downloads it, so no stage can be listed yet.")
        except (MaxparityError, OSError) as error:
            _exit(error)
        self._open(folder, self._make_receipts(is_real))
        for name, reason in planner.refused.items() if not is_real else ():
            say("dry run", f"The case {name} is refused. {reason}")
        if invocation.makes_own_report() and not self.is_module:
            own_report.time_from_store(workflow, self._cases.values())
        if is_real and not self.on_cluster:
            self._share_workers()
        if is_real and ONLY in self._cases:
            atexit.register(end_run, self._cases[ONLY])
        elif is_real:
            atexit.register(end_sheet, folder, self._cases, planner.refused)

    def _share_workers(self) -> None:
        """MAX is imported for the first stage while Snakemake is still choosing it."""
        workers = self._held.enter_context(shared_workers())
        for case in list(self._cases.values())[:1]:
            if not case.route.entry("preflight").path.exists():
                workers.prepare(case.route.submitted, "candidate")
                if case.route.entry("check_reference").path.exists():  # so the port was edited
                    workers.load_reference(case.route.submitted)

    def _make_receipts(self, is_real: bool) -> str:
        """Each run has its own, so that a dry run leaves a real one alone."""
        run = f"{'run' if is_real else 'dry'}-{uuid.uuid4().hex[:8]}"
        for killed in self.base.glob("run-*") if is_real else ():
            shutil.rmtree(killed, ignore_errors=True)
        (self.base / run).mkdir(parents=True)
        self._held.callback(shutil.rmtree, self.base / run, ignore_errors=True)
        if is_real:
            self.folder.logs.mkdir(exist_ok=True)
            (self.base / run / "logs").symlink_to(self.folder.logs)
        return run

    def _open(self, folder: RunFolder, run: str) -> None:
        self._run = run
        folders = folder.case_folders() or {ONLY: folder}
        planned = {name: own for name, own in folders.items() if own.plan.exists()}
        self._cases = {name: Case(own, self.base / run) for name, own in planned.items()}

    def _is_explained(self) -> bool:
        words = self.folder.last_words
        errors = [*(self.base / self._run).glob("*.error"), JobError.path(words), words]
        return ONLY not in self._cases or any(path.exists() for path in errors)

    def _as_typed(self, config: Mapping[str, Any]) -> dict[str, Any]:
        if self.is_module:
            return dict(config)
        settings = self._workflow.config_settings
        files = [*self._workflow.configfiles, *settings.configfiles]
        return as_typed(config, map(Path, files), settings.config_args or [])

    def _origins(self) -> dict[str, str]:
        """Say where each key was last set."""
        settings = self._workflow.config_settings
        if self.is_module:
            return dict.fromkeys(self._config, "the module's config")
        return (
            dict.fromkeys(self._config, "config/config.yaml")
            | dict.fromkeys(settings.overwrite_config, " or ".join(map(str, settings.configfiles)))
            | dict.fromkeys(settings.config or {}, "--config")
        )


def _exit(error: Exception) -> NoReturn:
    print(f"maxparity: {error}", file=sys.stderr)
    raise SystemExit(2)
