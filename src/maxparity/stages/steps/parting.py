"""The steps of bisect that follow a fault into the operations of both sides."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from maxparity.compare.cones import Cones
from maxparity.compare.sides import sides_of
from maxparity.records.probes import Probe
from maxparity.records.tape import TABLES, Request, Wanted
from maxparity.records.taps import Tap
from maxparity.runners.options import DUMPED
from maxparity.stages.job import Job
from maxparity.store.tensors import Array

if TYPE_CHECKING:
    from maxparity.reference.tape import Recorder
    from maxparity.runners.interface import Runner

REQUEST, TAPES = "request.json", "tapes"

_log = logging.getLogger(__name__)


def ask_for_tapes(job: Job, wanted: list[Wanted]) -> None:
    (job.scratch / REQUEST).write_text(Request(wanted=wanted).model_dump_json(), encoding="utf-8")


def wanted_by(job: Job) -> list[Wanted]:
    return Request.model_validate_json((job.scratch / REQUEST).read_bytes()).wanted


def record_candidate(job: Job) -> None:
    """The findings stand without tapes, so a candidate that cannot be recorded costs no verdict."""
    try:
        (_record_graph if job.runner == "traced" else _record_modules)(job, wanted_by(job))
    except Exception:
        _log.exception("The candidate could not be recorded")


def _record_graph(job: Job, wanted: list[Wanted]) -> None:
    from maxparity.runners.traced.evaluated import load_traced
    from maxparity.runners.traced.taping import attach_to_ops, tables_of

    dump = job.entries["dump_max"]
    sides = sides_of(job.entries["dump_reference"], dump, "float32", job.plan.alignment)
    cones = Cones(dump, sides.replayed)
    rows = [[row for tap in module.taps for row in cones[tap]] for module in wanted]
    with load_traced(job.plan.candidate, DUMPED, job.widened, is_verified=True) as model:
        for probe in job.probes:
            with ExitStack() as stack:
                _record(model, probe, wanted, attach_to_ops(model, rows, stack), job.scratch)
        for module, cone in zip(wanted, rows, strict=True):
            tables_of(model, cone).save(job.scratch / TAPES / module.site / TABLES, {})


def _record_modules(job: Job, wanted: list[Wanted]) -> None:
    """Whatever its encoding, it runs in float32 here, where a small fault shows."""
    from maxparity.runners.pytorch import load_torch
    from maxparity.runners.taping import attach_to_modules

    exact = job.plan.candidate.model_copy(update={"arithmetic": "float32", "devices": "cpu"})
    with load_torch(exact) as model:
        for probe in job.probes:
            with ExitStack() as stack:
                recorders = attach_to_modules(model, wanted, exact.port, stack)
                _record(model, probe, wanted, recorders, job.scratch)


def _record(
    model: "Runner", probe: Probe, wanted: list[Wanted], recorders: list["Recorder"], scratch: Path
) -> None:
    names, taps = {name for module in wanted for name in module.ends.values()}, dict[str, Array]()

    def keep(tap: Tap, rows: Array) -> None:
        taps.update({tap.name: rows} if tap.name in names else {})

    model.visit = keep
    model.prefill(probe.ids)
    for module, recorder in zip(wanted, recorders, strict=True):
        ends = {str(role): taps[name] for role, name in module.ends.items()}
        recorder.tape.save(scratch / TAPES / module.site / probe.name, ends)
