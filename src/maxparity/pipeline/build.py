"""Makes sure that a stage's entry is in the store."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from maxparity.errors import DamagedEntryError, InputError
from maxparity.pipeline.job import Job
from maxparity.pipeline.protocol import STAGES
from maxparity.pipeline.route import Pending, Route
from maxparity.pipeline.stage import Step
from maxparity.pipeline.stages.dump_max import runs_twice
from maxparity.pipeline.workers.processes import ChildProcesses, clock, say
from maxparity.pipeline.workers.worker import PEAK, READ
from maxparity.plan.code import whole_digest
from maxparity.plan.host import hardware
from maxparity.plan.host.disk import dump_bytes, require_room
from maxparity.plan.reads import edited_since_planned, note_reads, why_not_reused
from maxparity.records.plan import Finished, Plan
from maxparity.records.probes import Probe
from maxparity.records.reads import Seen
from maxparity.report.privacy import without_environment
from maxparity.store.digests import digest_files
from maxparity.store.dumps.sampling import sample_size
from maxparity.store.entries import LOG, Entry, Manifest
from maxparity.store.layout import PACKAGE, PROBES
from maxparity.store.tables import RESULT, read_records
from maxparity.store.usage import reserve

DUMPS = ("dump_reference", "dump_max", "dump_baseline", "dump_compiled")
_FIRST_OF = {"preflight": "candidate", "check_reference": "reference"}
RunStep = Callable[[Job, Step], None]


def is_current(entry: Entry, plan: Plan) -> bool:
    """Say whether this run may use the entry as it is."""
    return entry.verify() and (not plan.fresh or entry.manifest().run_id == plan.run_id)


def build(plan: Plan, stage: str, log: Path, run_step: RunStep | None = None) -> None:
    route = Route(plan)
    entry, runner = route.entry(stage), route.runner(stage)
    with entry.locked(lambda: say(stage, "waiting for another run that is building the same")):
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
        started = time.monotonic()
        log.parent.mkdir(parents=True, exist_ok=True)
        job_id, node = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURMD_NODENAME")
        where = f" as Slurm's job {job_id} on {node}" if job_id else ""
        log.write_text(f"{time.strftime('%F %X')} {stage} {entry.key} started{where}\n", "utf-8")
        with entry.draft() as draft:
            job = Job(
                plan=plan if stage == "preflight" else route.plan,
                folder=draft / "entry",
                scratch=draft,
                entries=route.folders(stage),
                runner=runner,
                stage=stage,
            )
            _run_steps(job, run_step or ChildProcesses(stage, log))
            digests = entry.digest(job.folder)
            _refuse_drift(job.plan, stage)
            seconds = time.monotonic() - started
            peak = max((int(file.read_bytes()) for file in draft.glob(f"*{PEAK}")), default=None)
            with log.open("a", encoding="utf-8") as text:
                print(f"{time.strftime('%F %X')} {stage} done in {clock(seconds)}", file=text)
            # A later run may share this log, and no longer know these variables.
            told = without_environment(log.read_bytes().decode(errors="replace"), plan)
            (job.folder / LOG).write_bytes(told.encode())
            manifest = Manifest(
                stage=stage,
                key=entry.key,
                inputs=route.inputs(stage),
                run_id=plan.run_id,
                seconds=round(seconds, 1),
                runner=None if stage.endswith("_reference") else runner,
                hardware=list(filter(None, [hardware.describe_cpu(), hardware.describe_gpu()])),
                peak_bytes=peak,
                slurm_job=job_id,
                slurm_node=node,
            )
            entry.publish(job.folder, manifest, digests)
        say(stage, f"done in {clock(seconds)}")


def _run_steps(job: Job, run_step: RunStep) -> None:
    job.folder.mkdir()
    began = job.folder.stat().st_ctime_ns  # by the file system's clock
    for step in STAGES[job.stage].steps:
        is_settled = (job.folder / RESULT).exists()  # by an earlier step
        if not is_settled and (job.scratch / step.when).exists():
            run_step(job, step)
        if (read := job.scratch / READ).exists() and (model := job.plan.model_of(step.side)):
            note_reads(model, job.plan.store, Seen.model_validate_json(read.read_bytes()), began)
            read.unlink()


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


def _refuse_drift(plan: Plan, stage: str) -> None:
    """Nothing may be stored under a key that no longer describes how it was made."""
    models = [plan.candidate.model, plan.reference.model, plan.control]
    changed = [str(m.path) for m in models if m and digest_files(m.path, m.files) != m.files]
    if whole_digest() != plan.code[PACKAGE.name]:
        changed.append("maxparity's own code")
    for side in {step.side for step in STAGES[stage].steps}:
        if model := plan.model_of(side):
            changed += edited_since_planned(model, plan.store)
    gpu = plan.hardware.get("gpu", hardware.UNSEEN)
    is_seen = not plan.on_cluster and gpu != hardware.UNSEEN
    if is_seen and hardware.describe_gpu() not in (gpu, None):
        changed.append("The GPU")
    if changed:
        raise InputError(
            f"{changed[0]} changed while {stage} ran, so nothing was stored. Run again."
        )
