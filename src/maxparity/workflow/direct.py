"""A run without Snakemake, for tests and benchmarks that make many.

PyTorch steps share this process, and so its imports. MAX still gets a process of its own.
"""

import importlib
from functools import partial
from typing import Any

from maxparity.plan.config import parse_config
from maxparity.plan.resolve import resolve
from maxparity.plan.route import Route
from maxparity.plan.steps import Step
from maxparity.records.plan import Plan
from maxparity.stages.job import Job
from maxparity.workflow.build import build
from maxparity.workflow.folder import RunFolder
from maxparity.workflow.processes import ChildProcesses


def run_stages(settings: dict[str, Any], until: str | None = None) -> Plan:
    return run_plan(resolve(parse_config(settings)), until)


def run_plan(plan: Plan, until: str | None = None) -> Plan:
    route = Route(plan)
    for stage in route.stages():
        log = RunFolder(plan.out).logs / f"{stage}.log"
        build(plan, stage, log, partial(_run_step, ChildProcesses(stage, log)))
        if stage == until:
            break
    return route.plan


def _run_step(in_child: ChildProcesses, job: Job, step: Step) -> None:
    if step.side == "baseline" or (
        job.plan.candidate.backend == "max" and step.side != "reference"
    ):
        in_child(job, step)
    else:
        getattr(importlib.import_module(step.module), step.function)(job)
