"""A run without Snakemake, for tests and benchmarks that make many.

PyTorch steps share this process, and so its imports. MAX still gets a process of its own.
"""

from functools import partial
from typing import Any

from maxparity.plan.config import parse_config
from maxparity.plan.resolve import resolve
from maxparity.records.plan import Plan
from maxparity.stages.job import Job
from maxparity.stages.route import Route
from maxparity.stages.stage import Step
from maxparity.stages.worker import run_watched
from maxparity.workflow.build import build
from maxparity.workflow.folder import RunFolder
from maxparity.workflow.processes import ChildProcesses


def run_stages(settings: dict[str, Any], until: str | None = None) -> Plan:
    return run_plan(resolve(parse_config(settings)), until)


def run_plan(plan: Plan, until: str | None = None) -> Plan:
    done: set[str] = set()
    route = Route(plan, done.__contains__)
    while until not in done and (ready := route.ready()):
        log = RunFolder(plan.out).logs / f"{ready[0]}.log"
        build(plan, ready[0], log, partial(_run_step, ChildProcesses(ready[0], log)))
        done.add(ready[0])
    return route.plan


def _run_step(in_child: ChildProcesses, job: Job, step: Step) -> None:
    is_max = job.plan.candidate.backend == "max"
    if step.side == "baseline" or (is_max and step.side == "candidate"):
        in_child(job, step)
    else:
        run_watched(job, step.side, step.work)
