"""The environment variables of a worker's process."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from maxparity.pipeline.job import Job
from maxparity.plan.host.installed import installed
from maxparity.plan.settings.debug import debug_environment
from maxparity.records.plan import Plan
from maxparity.store.files import cache_folder, lend_package
from maxparity.store.layout import COMPILE_CACHE

_CACHE = "MODULAR_CACHE_DIR"
_QUIET = {
    "MAX_SERVE_DISABLE_TELEMETRY": "1",
    "MODULAR_TELEMETRY_ENABLED": "0",
    "MODULAR_CRASH_REPORTING_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PYTHONUNBUFFERED": "1",
}
_UNLESS_SET = {
    # By default an idle OpenMP thread spins for 200 ms, on a core that the other side needs.
    "KMP_BLOCKTIME": "1",
    # glibc keeps a freed tensor's pages for the next. Asking for new ones costs more than an op.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}


def worker_environment(job: Job, side: str, python: str, scratch: Path) -> dict[str, str]:
    environment = child_environment(job.plan, python, scratch)
    environment |= cache_apart(job.plan, side, environment)
    # The control is compiled once, whatever the options are.
    if job.runner != "traced" and side != "reference" and not job.stage.startswith("validate_"):
        environment |= debug_environment(job.plan.candidate.debug)
    return environment


def child_environment(plan: Plan, python: str, scratch: Path) -> dict[str, str]:
    # Snakemake sets these from --cores, which here only limits how many stages run at once.
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    environment.pop("MODULAR_DEBUG", None)  # the plan holds it
    environment = _UNLESS_SET | environment | plan.threads | plan.settings | _QUIET
    if plan.on_cluster:  # the submitting host has downloaded everything
        environment["HF_HUB_OFFLINE"] = "1"
        environment.setdefault(_CACHE, str(plan.store / COMPILE_CACHE))
    if environment.pop("PYTHONDONTWRITEBYTECODE", None):
        # Without bytecode a worker takes seconds longer to start. Keep it out of the way instead.
        environment.setdefault("PYTHONPYCACHEPREFIX", str(cache_folder() / "bytecode"))
    if python != sys.executable:
        environment["PYTHONPATH"] = lend_package(scratch / "library", environment.get("PYTHONPATH"))
    return environment


def cache_apart(plan: Plan, side: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Keep two versions of MAX out of one compile cache: each deletes what the other compiled.

    The usual cache stays with this interpreter's version, or else the candidate's.
    """
    baseline = plan.environment("baseline")
    runs = [baseline, plan.candidate.environment] if baseline else []
    versions = [run.versions["max"] for run in runs if "max" in run.versions]
    if len(set(versions)) < 2:
        return {}
    own = installed(["max"])["versions"].get("max")
    version = versions[0] if side == "baseline" else versions[1]
    if version == (own if own in versions else versions[1]):
        return {}
    return {_CACHE: str(Path(environment.get(_CACHE) or cache_folder()) / f"max-{version}")}
