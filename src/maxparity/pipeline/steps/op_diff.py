"""The steps of bisect that follow a fault into the operations of both sides."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from maxparity.compare.match.cones import Cones
from maxparity.compare.match.sides import sides_of
from maxparity.errors import raise_if_out_of_memory
from maxparity.pipeline.job import Job
from maxparity.pipeline.steps import built
from maxparity.records.probes import Probe
from maxparity.records.repairs import Repairs, RepairTask
from maxparity.records.tape import TABLES, Request, Wanted
from maxparity.records.taps import Tap
from maxparity.store.dumps.tensors import Array, Dump

if TYPE_CHECKING:
    from maxparity.candidate.interface import Runner
    from maxparity.candidate.traced.runner import TracedModel
    from maxparity.reference.replay.tape import Recorder

REQUEST, TAPES, TARGETS, REPAIRS = "request.json", "tapes", "targets", "repairs.json"

_REPAIRS = TypeAdapter(list[Repairs])
_log = logging.getLogger(__name__)


def ask(job: Job, request: Request) -> None:
    (job.scratch / REQUEST).write_text(request.model_dump_json(), encoding="utf-8")


def asked(job: Job) -> Request:
    return Request.model_validate_json((job.scratch / REQUEST).read_bytes())


def repairs_found(job: Job) -> list[Repairs]:
    file = job.scratch / REPAIRS
    return _REPAIRS.validate_json(file.read_bytes()) if file.exists() else []


def examine_candidate(job: Job) -> None:
    request = asked(job)
    if job.runner != "traced":
        with _optional("recorded"):
            _record_modules(job, request.wanted)
        return
    dump = job.entries["dump_max"]
    sides = sides_of(job.entries["dump_reference"], dump, "float32", job.plan.alignment)
    cones = Cones(dump, sides.replayed)
    with _optional("loaded"), built.kept_or_new(job) as model:
        with _optional("repaired"):
            _repair(job, model, cones, request)
        with _optional("recorded"):
            _record_graph(job, model, cones, request.wanted, job.probes)
            for task, module in unrepaired(job):
                probes = [probe for probe in job.probes if probe.name == task.probe]
                if not (job.scratch / TAPES / module.site / task.probe).exists():
                    _record_graph(job, model, cones, [module], probes)


def unrepaired(job: Job) -> list[tuple[RepairTask, Wanted]]:
    """List the known causes that no change mends, which usually leave something out."""
    wanted, tasks = (
        asked(job).unless_repaired,
        [r.task for r in repairs_found(job) if not r.has_plain],
    )
    return [(task, wanted[task.finding]) for task in tasks if task.finding in wanted]


@contextmanager
def _optional(what: str) -> Iterator[None]:
    """The findings stand without it, so it costs no verdict."""
    try:
        yield
    except Exception:
        raise_if_out_of_memory()
        _log.exception("The candidate could not be %s", what)


def _record_graph(
    job: Job, model: "TracedModel", cones: Cones, wanted: list[Wanted], probes: list[Probe]
) -> None:
    from maxparity.candidate.traced.taping import attach_to_ops, tables_of

    rows = [[row for tap in module.taps for row in cones[tap]] for module in wanted]
    for probe in probes if wanted else ():
        with ExitStack() as stack:
            _record(model, probe, wanted, attach_to_ops(model, rows, stack), job.scratch)
    model.visit = None
    for module, cone in zip(wanted, rows, strict=True):
        if not (folder := job.scratch / TAPES / module.site / TABLES).exists():
            tables_of(model, cone).save(folder, {})


def _repair(job: Job, model: "TracedModel", cones: Cones, request: Request) -> None:
    from maxparity.diagnose.repairs.on_traced import Repairer

    if request.repairs:
        repairer = Repairer(model, cones, job.probes, Dump(job.scratch / TARGETS), request.numbers)
        found = list(map(repairer.repairs, request.repairs))
        (job.scratch / REPAIRS).write_bytes(_REPAIRS.dump_json(found))


def _record_modules(job: Job, wanted: list[Wanted]) -> None:
    """Whatever its encoding, it runs in float32 here, where a small fault shows."""
    from maxparity.candidate.pytorch.runner import load_torch
    from maxparity.candidate.pytorch.taping import attach_to_modules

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
