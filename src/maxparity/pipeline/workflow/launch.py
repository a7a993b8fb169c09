"""Runs the workflow inside this process, for a program that keeps its workers between runs."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field

from snakemake import api
from snakemake.scheduling import greedy
from snakemake.settings import enums, types

from maxparity.pipeline.route import Route, Stage
from maxparity.pipeline.workers.calling import Pool
from maxparity.records.plan import Plan
from maxparity.store.layout import workflow_home


@dataclass
class Hosted:
    """What the program and the Snakefile hand each other."""

    plan: Plan
    pool: Pool
    until: str | None
    held: ExitStack = field(default_factory=ExitStack)
    stages: Sequence[Stage] = ()  # those of the plan's goal
    error: Exception | None = None


HOSTED: ContextVar[Hosted | None] = ContextVar("hosted", default=None)


def start_stages(plan: Plan, pool: Pool, until: str | None = None) -> Future[Route]:
    """Run the plan's stages, or only those up to one in the protocol, and write no report.

    Snakemake gets a thread of its own, where it leaves the program's signals alone.
    """
    thread = ThreadPoolExecutor(1)
    future = thread.submit(_run, Hosted(plan, pool, until))
    thread.shutdown(wait=False)
    return future


def _run(hosted: Hosted) -> Route:
    HOSTED.set(hosted)
    quiet = types.OutputSettings(quiet={enums.Quietness.ALL}, enable_file_logging=False)
    with hosted.held, api.SnakemakeApi(quiet) as snakemake:
        workflow = snakemake.workflow(
            types.ResourceSettings(cores=1), snakefile=workflow_home() / "Snakefile"
        )
        triggers = frozenset([enums.RerunTrigger.MTIME])
        workflow.dag(types.DAGSettings(rerun_triggers=triggers)).execute_workflow(
            execution_settings=types.ExecutionSettings(
                use_threads=True, lock=False, keep_metadata=False, ignore_incomplete=True
            ),
            scheduling_settings=types.SchedulingSettings(scheduler="greedy"),
            scheduler_settings=greedy.SchedulerSettings(),
        )
    if hosted.error:
        raise hosted.error
    return Route(hosted.plan, hosted.stages)
