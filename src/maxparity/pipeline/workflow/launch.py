"""Runs the workflow inside this process, for a program that keeps its workers between runs."""

import shutil
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar

from snakemake import api
from snakemake.scheduling import greedy
from snakemake.settings import enums, types

from maxparity.pipeline.route import Route
from maxparity.pipeline.workers.calling import Pool
from maxparity.pipeline.workflow.case import Case
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.pipeline.workflow.session import ONLY, REAL, Session
from maxparity.records.plan import Plan
from maxparity.store.files import workflow_home


class HostedSession(Session):
    """The program has planned the run, lends its workers, and writes the reports itself."""

    def __init__(self, plan: Plan, pool: Pool, until: str | None) -> None:
        super().__init__(uuid.uuid4().hex, pool)
        self._plan, self._until = plan, until
        self._error: Exception | None = None

    def run(self) -> Route:
        HOSTED.set(self)
        try:
            _run_snakemake()
        finally:
            shutil.rmtree(self.base, ignore_errors=True)
        if self._error:
            raise self._error
        return Route(self._plan, self.goals[self._plan.goal].stages)

    def run_stage(self, stage: str, key: str, log: str) -> Exception | None:
        self._error = super().run_stage(stage, key, log) or self._error
        return self._error

    def run_target(self, target: str, log: str) -> None:
        pass

    def _begin(self, target: str) -> None:
        if not self._cases:
            folder = RunFolder(self._plan.out)
            folder.report_error.unlink(missing_ok=True)
            receipts = self._make_receipts(REAL, folder.logs)
            self._cases[ONLY] = Case(self._plan, self.goals[self._plan.goal], receipts)

    def _receipts(self, case: Case) -> list[str]:
        case.settle()
        names = list(case.route.protocol)
        allowed = names[: names.index(self._until) + 1] if self._until else names
        return [str(case.receipt(stage)) for stage in case.wanted() if stage in allowed]


HOSTED: ContextVar[HostedSession | None] = ContextVar("hosted", default=None)


def start_stages(plan: Plan, pool: Pool, until: str | None = None) -> Future[Route]:
    """Run the plan's stages, or only those up to one in the protocol, and write no report.

    Snakemake gets a thread of its own, where it leaves the program's signals alone.
    """
    thread = ThreadPoolExecutor(1)
    future = thread.submit(HostedSession(plan, pool, until).run)
    thread.shutdown(wait=False)
    return future


def _run_snakemake() -> None:
    quiet = types.OutputSettings(quiet={enums.Quietness.ALL}, enable_file_logging=False)
    with api.SnakemakeApi(quiet) as snakemake:
        workflow = snakemake.workflow(
            types.ResourceSettings(cores=1), snakefile=workflow_home() / "Snakefile"
        )
        triggers = frozenset([enums.RerunTrigger.MTIME])
        workflow.dag(types.DAGSettings(rerun_triggers=triggers)).execute_workflow(
            execution_settings=types.ExecutionSettings(
                use_threads=True,
                lock=False,
                keep_metadata=False,
                ignore_incomplete=True,
                no_hooks=True,
            ),
            scheduling_settings=types.SchedulingSettings(scheduler="greedy"),
            scheduler_settings=greedy.SchedulerSettings(),
        )
