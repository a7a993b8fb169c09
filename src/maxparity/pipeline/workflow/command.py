"""A run of the `snakemake` command.

Reading the Snakefile changes nothing. The run is planned when Snakemake first asks for a target's
inputs, and by then it is known whether the run is a real one.
"""

import atexit
import os
import shutil
import signal
import sys
import tempfile
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

from snakemake.io import report
from snakemake.resources import Resources

from maxparity.errors import InputError, MaxparityError
from maxparity.pipeline.log import say
from maxparity.pipeline.route import Goal
from maxparity.pipeline.workers.pool import ProcessPool
from maxparity.pipeline.workflow import jobs
from maxparity.pipeline.workflow.case import Case
from maxparity.pipeline.workflow.ending import ClusterErrors, end_run, end_sheet
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.pipeline.workflow.invocation import Invocation
from maxparity.pipeline.workflow.launch import HOSTED
from maxparity.pipeline.workflow.planning import Planner
from maxparity.pipeline.workflow.session import ONLY, REAL, Session
from maxparity.pipeline.workflow.slurm_jobs import SlurmJobs
from maxparity.plan.settings.config import parse_config
from maxparity.store.checkpoints.models import NotCachedError, no_downloads
from maxparity.store.files import user_path

_STAMP = "started"
CAPTIONS = Path(__file__).with_name("captions")


def open_session(workflow: Any, config: Mapping[str, Any], goals: Mapping[str, Goal]) -> Session:
    try:
        session = HOSTED.get() or CommandSession(Invocation(workflow, config))
    except InputError as error:
        _exit(error)
    session.goals = goals
    return session


class CommandSession(Session):
    """It is also made in each job that the command starts in another process."""

    def __init__(self, called: Invocation) -> None:
        out = parse_config({"out": called.settings.get("out")}).out
        is_job = not called.workflow.is_main_process
        self._workers = ProcessPool(lambda _: called.is_abandoned(), looks_ahead=not is_job)
        super().__init__(out, self._workers)
        self._called, self._held = called, ExitStack()
        self._folder = RunFolder(user_path(out))
        self._files = [Path(out).expanduser() / name for name in called.output_names()]
        self._refused: dict[str, str] = {}
        self._has_hooks, self._has_failed = False, False
        self._cluster_errors = ClusterErrors()
        self.is_module, self.on_cluster = called.is_module, called.on_cluster
        defaults = called.workflow.resource_settings.default_resources
        self.default_resources = Resources.from_mapping(defaults or {})
        if not self.is_module:  # Snakemake takes this only while it reads the Snakefile
            called.workflow.report(str(CAPTIONS / "workflow.rst"))

    def shown_files(self) -> list[str]:
        return list(map(_marked, self._files)) if self._called.only_reports else []

    def outputs(self) -> list[str]:
        is_needed = self.is_module or self._called.reports_after_run
        return list(map(_marked, self._files)) if is_needed else []

    def run_target(self, target: str, log: str) -> None:
        self._workers.close()
        if ONLY in self._cases:
            self.run_case_report(ONLY, log)
        elif self.is_module:
            end_sheet(self._folder, self._cases, self._refused)
        is_whole = len(self._cases) >= len(self._folder.case_folders())
        if not (is_whole and all(jobs.passes(case, target) for case in self._cases.values())):
            self._has_failed = True
            if not self._has_hooks:
                raise MaxparityError(f"{target} did not pass. maxparity says why at the end.")

    def start(self) -> None:
        """Set up what is ours to decide only when no other workflow includes this one."""
        if self._called.workflow.non_local_exec and not self.on_cluster:
            _exit(InputError("Choose a cluster's executor with --profile or --executor."))
        signal.signal(signal.SIGTERM, self._stop)  # Snakemake would wait for the running jobs
        self._has_hooks = self._called.is_whole_workflow

    def finish(self) -> None:
        """A job that failed would have Snakemake print a traceback, above our own message."""
        if self._has_failed:
            raise SystemExit(1)

    def _stop(self, *_: object) -> None:
        self._workers.close()
        raise KeyboardInterrupt

    def _begin(self, target: str) -> None:
        if self._run:
            return
        called = self._called
        atexit.register(self._held.close)
        self._held.callback(self._workers.close)
        if called.is_real:
            signal.signal(signal.SIGINT, self._stop)
        if not called.workflow.is_main_process:  # it takes the plans as they were submitted
            self._run = REAL
            self._open(self._folder)
        elif called.is_real:
            self._begin_real(target)
        else:
            self._begin_dry(target)

    def _begin_real(self, target: str) -> None:
        self._plan(self._folder, target, self._held)
        receipts = self._make_receipts(REAL, self._folder.logs)
        (receipts / _STAMP).write_text(uuid.uuid4().hex, encoding="utf-8")
        self._open(self._folder)
        if self.on_cluster:
            self._held.enter_context(self._cluster_errors.listening())
            self._held.enter_context(SlurmJobs().watching(_give_up))
        atexit.register(self._tell)

    def _begin_dry(self, target: str) -> None:
        folder = RunFolder(Path(self._held.enter_context(tempfile.TemporaryDirectory())))
        with no_downloads():
            self._plan(folder, target, None)
        for name, reason in self._refused.items():
            say("dry run", f"The case {name} is refused. {reason}")
        if self._called.only_reports:  # Snakemake has the times of the last run's receipts
            self._run = REAL
        else:
            receipts = self._make_receipts(f"dry-{uuid.uuid4().hex[:8]}", None)
            self._held.callback(shutil.rmtree, receipts, ignore_errors=True)
        self._open(folder)

    def _plan(self, folder: RunFolder, target: str, held: ExitStack | None) -> None:
        targets = {target, *self._called.targets}
        planner = Planner(folder, targets, self.on_cluster, held, self._refused)
        try:
            planner.plan(self._called.settings, self._called.origins())
        except NotCachedError as error:
            say("dry run", f"{error} Only a real run downloads it, so no stage can be listed yet.")
        except (MaxparityError, OSError) as error:
            _exit(error)

    def _open(self, folder: RunFolder) -> None:
        for name, own in (folder.case_folders() or {ONLY: folder}).items():
            if own.plan.exists():
                plan = own.read_plan()
                self._cases[name] = Case(plan, self.goals[plan.goal], self.base / self._run)

    def _receipts(self, case: Case) -> list[str]:
        if self._called.only_reports:
            return [str(case.receipt(stage)) for stage in case.wanted()]
        return super()._receipts(case)

    def _other_inputs(self) -> list[str]:
        """Being new, it has a module's report run though the outputs are there."""
        return [str(self.base / REAL / _STAMP)] if self.is_module and self._run == REAL else []

    def _tell(self) -> None:
        sys.stderr.flush()
        if ONLY in self._cases:
            end_run(self._cases[ONLY], self._cluster_errors)
        else:
            print(f"\n{end_sheet(self._folder, self._cases, self._refused)}", flush=True)
            self._cluster_errors.tell()


def _marked(path: Path) -> Any:
    """Mark a file for Snakemake's own report."""
    caption = str(CAPTIONS / f"{path.name}.rst")
    return report(str(path), caption=caption, category="maxparity", labels={"File": path.name})


def _give_up(reason: str) -> None:
    """End the run as Ctrl-C does, which cancels its other jobs."""
    print(f"\nmaxparity: {reason}", file=sys.stderr, flush=True)
    os.kill(os.getpid(), signal.SIGINT)


def _exit(error: Exception) -> NoReturn:
    print(f"maxparity: {error}", file=sys.stderr)
    raise SystemExit(2)
