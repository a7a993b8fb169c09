"""Makes sure that a stage's entry is in the store."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from maxparity.errors import DamagedEntryError, InputError, Stopped
from maxparity.pipeline.dumping import runs_twice
from maxparity.pipeline.job import Job
from maxparity.pipeline.log import StageLog, say
from maxparity.pipeline.route import Pending, Route
from maxparity.pipeline.workers.calling import Pool, Workers
from maxparity.plan.code import whole_digest
from maxparity.plan.host import hardware
from maxparity.plan.host.disk import dump_bytes, require_room
from maxparity.plan.host.gpus import visible_gpus
from maxparity.plan.reads import edited_since_planned, why_not_reused
from maxparity.records.plan import Finished, Plan
from maxparity.records.probes import Probe
from maxparity.report.privacy import without_environment
from maxparity.store.digests import digest_files
from maxparity.store.dumps.sampling import sample_size
from maxparity.store.entries import LOG, Entry, Manifest
from maxparity.store.layout import PACKAGE, PROBES
from maxparity.store.tables import read_records
from maxparity.store.usage import reserve

DUMPS = ("dump_reference", "dump_max", "dump_baseline", "dump_compiled")
_FIRST_OF = {"preflight": "candidate", "check_reference": "reference"}


def is_current(entry: Entry, plan: Plan) -> bool:
    """Say whether this run may use the entry as it is."""
    return entry.verify() and (not plan.fresh or entry.manifest().run_id == plan.run_id)


def build(route: Route, stage: str, log: Path, pool: Pool) -> None:
    plan, entry = route.submitted, route.entry(stage)
    say_once = cache(say)

    def on_wait() -> None:
        say_once(stage, "waiting for another run that is building the same")
        if pool.is_closed:
            raise Stopped(f"{stage} was stopped.")

    with entry.locked(on_wait):
        with suppress(DamagedEntryError):
            if is_current(entry, plan):
                say(stage, "reused")
                return
        reserve(Finished(plan=plan, keys={name: route.key(name) for name in route.stages()}))
        if stage in DUMPS:
            _require_room(route, stage)
        say(stage, "started")
        if model := plan.model_of(_FIRST_OF.get(stage, "")):
            for reason in why_not_reused(model, plan.store):
                say(stage, f"Nothing is reused of code that {reason}.")
        told = StageLog(stage, log)
        with entry.draft() as scratch:
            (folder := scratch / "entry").mkdir()
            manifest = _run(route, route.job(stage, folder, scratch), told, pool)
            entry.publish(folder, manifest)
        say(stage, f"done in {told.clock}")


def _run(route: Route, job: Job, log: StageLog, pool: Pool) -> Manifest:
    plan, stage, key = job.plan, job.stage, route.key(job.stage)
    job_id, node = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURMD_NODENAME")
    where = f" as Slurm's job {job_id} on {node}" if job_id else ""
    log.path.parent.mkdir(parents=True, exist_ok=True)
    log.path.write_text(f"{time.strftime('%F %X')} {stage} {key} started{where}\n", "utf-8")
    workers = Workers(job, log, pool)
    route.protocol[stage].run(job, workers)
    _refuse_drift(plan, stage, workers.called)
    log.write(f"{time.strftime('%F %X')} {stage} done in {log.clock}\n")
    # A later run may share this log, and no longer know these variables.
    (job.folder / LOG).write_bytes(without_environment(log.read(), plan).encode())
    return Manifest(
        stage=stage,
        key=key,
        inputs=route.keyed(stage),
        run_id=plan.run_id,
        seconds=round(log.seconds, 1),
        runner=None if stage.endswith("_reference") else job.runner,
        hardware=[hardware.describe_cpu(), *dict.fromkeys(visible_gpus())],
        peak_bytes=workers.peak_bytes,
        slurm_job=job_id,
        slurm_node=node,
    )


def _require_room(route: Route, stage: str) -> None:
    """Ask for the room of both dumps before the first is made."""
    probes = read_records(route.entry("check_reference").path / PROBES, Probe)
    lengths = [(len(probe.ids), sample_size(probe)) for probe in probes]
    sizes = route.plan.reference.model.sizes
    missing = {stage} | {name for name in DUMPS[:2] if _is_missing(route, name)}
    needed = sum(dump_bytes(sizes, lengths, name == "dump_reference") for name in missing)
    plan = route.plan
    is_twice = plan.candidate.needs_exact if plan.runner == "traced" else runs_twice(plan)
    if "dump_max" in missing and is_twice:
        needed += dump_bytes(sizes, lengths, False)
    require_room(route.plan.store, needed)


def _is_missing(route: Route, stage: str) -> bool:
    with suppress(Pending):  # on a cluster, dump_max may not have a key yet
        return not route.entry(stage).path.exists()
    return True


def _refuse_drift(plan: Plan, stage: str, sides: Iterable[str]) -> None:
    """Nothing may be stored under a key that no longer describes how it was made."""
    models = [plan.candidate.model, plan.reference.model, plan.control]
    changed = [str(m.path) for m in models if m and digest_files(m.path, m.files) != m.files]
    if whole_digest() != plan.code[PACKAGE.name]:
        changed.append("maxparity's own code")
    for side in sides:
        if model := plan.model_of(side):
            changed += edited_since_planned(model, plan.store)
    gpu = plan.hardware.get("gpu", hardware.UNSEEN)
    is_seen = not plan.on_cluster and gpu != hardware.UNSEEN
    if is_seen and gpu not in (visible_gpus() or [gpu]):
        changed.append("The GPU")
    if changed:
        raise InputError(
            f"{changed[0]} changed while {stage} ran, so nothing was stored. Run again."
        )
