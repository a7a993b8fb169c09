"""A run without Snakemake, for `maxparity watch`, and for tests and benchmarks that make many."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from maxparity.pipeline.build import RunStep, build
from maxparity.pipeline.job import Job
from maxparity.pipeline.route import Route
from maxparity.pipeline.stage import Step
from maxparity.pipeline.workers.processes import ChildProcesses
from maxparity.pipeline.workers.worker import run_watched
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.records.plan import Plan


def run_stages(settings: dict[str, Any], until: str | None = None, target: str = "report") -> Plan:
    return run_plan(resolve(parse_config(settings), [target]), until)


def _mostly_here(stage: str, log: Path) -> RunStep:
    """PyTorch steps share this process, and so its imports. MAX gets a process of its own."""
    return partial(_run_step, ChildProcesses(stage, log))


def run_plan(
    plan: Plan, until: str | None = None, steps: Callable[[str, Path], RunStep] = _mostly_here
) -> Plan:
    """`steps` takes a stage and its log, and gives what runs the stage's steps."""
    done: set[str] = set()
    route = Route(plan, done.__contains__)
    while until not in done and (ready := route.ready()):
        log = RunFolder(plan.out).logs / f"{ready[0]}.log"
        build(plan, ready[0], log, steps(ready[0], log))
        done.add(ready[0])
    return route.plan


def _run_step(in_child: ChildProcesses, job: Job, step: Step) -> None:
    is_max = job.plan.candidate.backend == "max"
    if step.side == "baseline" or (is_max and step.side == "candidate"):
        in_child(job, step)
    else:
        run_watched(job, step.side, step.work)
