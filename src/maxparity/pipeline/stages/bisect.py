"""bisect: gathers hypotheses about each fault that compare found. The verdict ranks them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from maxparity.candidate.options import DUMPED, one_device
from maxparity.compare.match.cones import Cones
from maxparity.compare.match.sides import Sides, sides_of
from maxparity.compare.measure.figures import Figures
from maxparity.errors import InputError, raise_if_out_of_memory
from maxparity.pipeline.dumping import Extent, add_exact, dump, dump_candidate, runs_twice
from maxparity.pipeline.job import Job
from maxparity.pipeline.route import Route
from maxparity.pipeline.stages.compare import evaluations_of
from maxparity.pipeline.stages.deciding_lines import find_deciding_lines
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.diagnosis import Diagnosis, EditTask, Examination
from maxparity.records.evidence.hypothesis import Hypothesis, Search
from maxparity.records.evidence.operations import OnOneDevice
from maxparity.records.plan import Reference, first_gpu
from maxparity.records.results import Local
from maxparity.records.tape import TABLES
from maxparity.store.dumps.slices import write_slices
from maxparity.store.dumps.tensors import Dump
from maxparity.store.tables import write_result

if TYPE_CHECKING:
    from maxparity.diagnose.faulty_run import FaultyRun


def run(job: Job, workers: Workers) -> None:
    reference, candidate = workers.reference, workers.candidate
    if any(fault.is_projected for fault in _faults(job)):
        job = _with_dump(job, candidate.call(dump_whole_rows, job))
    diagnosis, examination = reference.call(search_dump, job)
    found, skipped = list(diagnosis.hypotheses), diagnosis.skipped
    if examination.modules:
        record = record_graph if job.runner == "traced" else record_torch
        candidate.call(record, job, examination)
        more = reference.call(search_tapes, job, found, examination)
        found, skipped = found + more.hypotheses, skipped + more.skipped
    repaired = candidate.call(repair_graph, job, examination) if examination.repairs else []
    if job.runner == "traced" and job.plan.search_seconds:
        targets = job.scratch / "edit targets"
        tasks = reference.call(choose_edit_tasks, job, found, repaired, targets)
        found += find_deciding_lines(job, workers, tasks, targets)
    decided = {own.tap for own in found if own.search == Search.EDITS}
    found += [own for own in repaired if own.tap not in decided]
    if job.runner == "traced" and "," in job.plan.candidate.devices:
        found += _on_one_device(job, workers)
    write_result(job.folder, diagnosis.model_copy(update={"hypotheses": found, "skipped": skipped}))


def dump_whole_rows(job: Job) -> Path:
    """Dump again, with all rows on both sides of each fault in rows that were not kept."""
    wanted = {fault.tap for fault in _faults(job) if fault.is_projected}
    points = _sides(job).alignment.points
    ends = (pair for pair in pairwise([points[0], *points]) if pair[1].tap in wanted)
    extent = Extent.of_probes(job, [point.source for pair in ends for point in pair])
    candidate, folder = job.plan.candidate, job.scratch / "whole rows"
    dump_candidate(job, candidate, job.probes, folder, extent)
    if runs_twice(job.plan):
        add_exact(candidate, job.probes, folder, job.scratch, extent)
    return folder


def search_dump(job: Job) -> tuple[Diagnosis, Examination]:
    from maxparity.diagnose.searches import examination_for, from_the_dump

    faulty, figures = _faulty_run(job, job.plan.reference), Figures()
    diagnosis = from_the_dump(faulty, figures)
    write_slices(job.folder, figures.slices)
    if job.runner == "compiled" or job.plan.candidate.quantisation:
        return diagnosis, Examination(folder=job.scratch)
    return diagnosis, examination_for(faulty, diagnosis.hypotheses, job.scratch)


def record_graph(job: Job, examination: Examination) -> None:
    from maxparity.candidate.traced.record_tapes import attach_to_ops, tables_of
    from maxparity.candidate.traced.runner import load_traced
    from maxparity.diagnose.op_diff.recording import record_modules

    cones = _cones(job)
    ops = {m.site: [op for tap in m.taps for op in cones[tap]] for m in examination.modules}
    with _optional(), load_traced(job.plan.candidate, DUMPED, job.widened, True) as model:
        record_modules(
            model,
            lambda modules, stack: attach_to_ops(model, [ops[m.site] for m in modules], stack),
            examination,
            job.probes,
        )
        for site, own in ops.items():
            tables_of(model, own).save(examination.tapes / site / TABLES, {})


def repair_graph(job: Job, examination: Examination) -> list[Hypothesis]:
    from maxparity.candidate.traced.runner import load_traced
    from maxparity.diagnose.repairs.on_traced import Repairer

    found, targets = list[Hypothesis](), Dump(examination.targets)
    with _optional(), load_traced(job.plan.candidate, DUMPED, job.widened, True) as model:
        repairer = Repairer(model, _cones(job), job.probes, targets, examination.numbers)
        for task in examination.repairs:
            with _optional():
                found += repairer.search(task)
    return found


def record_torch(job: Job, examination: Examination) -> None:
    """Record a PyTorch candidate in float32, where a small fault shows, whatever its encoding."""
    from maxparity.candidate.pytorch.record_tapes import attach_to_modules
    from maxparity.candidate.pytorch.runner import load_torch
    from maxparity.diagnose.op_diff.recording import record_modules

    exact = job.plan.candidate.model_copy(update={"arithmetic": "float32", "devices": "cpu"})
    with _optional(), load_torch(exact) as model:
        record_modules(
            model,
            lambda modules, stack: attach_to_modules(model, modules, exact.port, stack),
            examination,
            job.probes,
        )


def search_tapes(job: Job, found: list[Hypothesis], examination: Examination) -> Diagnosis:
    from maxparity.diagnose.searches import from_the_tapes

    # A wrong guess may index past a tensor's end, which a GPU does not recover from.
    faulty = _faulty_run(job, job.plan.reference.model_copy(update={"devices": "cpu"}))
    return Diagnosis(
        hypotheses=from_the_tapes(faulty, found, examination), skipped=faulty.skipped.gaps()
    )


def choose_edit_tasks(
    job: Job, found: list[Hypothesis], repaired: list[Hypothesis], targets: Path
) -> list[EditTask]:
    """A kernel of the port's own is compiled anew for each build."""
    from maxparity.diagnose.edits.tasks import tasks_for

    faulty = _faulty_run(job, job.plan.reference)
    return [] if faulty.kernels else tasks_for(found, repaired, faulty, targets)


def _on_one_device(job: Job, workers: Workers) -> list[Hypothesis]:
    """Tell a fault of the model's parallelism from any other."""
    folder = job.scratch / "one device"
    if refusal := workers.candidate.call(dump_on_one_device, job, folder):
        seen = OnOneDevice(refusal=refusal)
        return [Hypothesis(tap=fault.tap, observations=[seen]) for fault in _faults(job)]
    return list(workers.reference.call(judge_one_device, _with_dump(job, folder)))


def dump_on_one_device(job: Job, folder: Path) -> str | None:
    """Return why the model cannot be traced so, if it cannot."""
    from maxparity.candidate.traced.runner import load_traced

    candidate = job.plan.candidate
    try:
        with load_traced(candidate, DUMPED | one_device(candidate), job.widened, True) as model:
            dump(model, job.probes, folder, Extent.of_probes(job))
    except (InputError, ValueError, RuntimeError) as error:
        raise_if_out_of_memory()
        return str(error).partition("\n")[0] or type(error).__name__
    return None


def judge_one_device(job: Job) -> list[Hypothesis]:
    from maxparity.diagnose.devices import on_one_device

    alone = [point.local for point in evaluations_of(job).judge()]
    return list(on_one_device(_faults(job), alone, first_gpu(job.plan.candidate.devices)))


@contextmanager
def _optional() -> Iterator[None]:
    """The faults stand without it, so it costs no verdict."""
    try:
        yield
    except Exception:
        raise_if_out_of_memory()
        logging.exception("The candidate could not be examined")


def _faulty_run(job: Job, reference: Reference) -> "FaultyRun":
    from maxparity.diagnose.faulty_run import FaultyRun

    traced = job.inputs["candidate"] if job.runner == "traced" else job.inputs.get("traced")
    return FaultyRun(
        job.plan.candidate, evaluations_of(job, reference), job.inputs["comparison"], traced
    )


def _sides(job: Job) -> Sides:
    return sides_of(*job.dumps, "float32", job.plan.alignment)


def _cones(job: Job) -> Cones:
    return Cones(job.inputs["candidate"], _sides(job).replayed)


def _faults(job: Job) -> list[Local]:
    return job.comparison.faults


def _with_dump(job: Job, folder: Path) -> Job:
    return job.model_copy(update={"inputs": job.inputs | {"candidate": folder}})


def key(route: Route) -> dict[str, Any]:
    return {"search_seconds": route.submitted.search_seconds}
