"""dump_baseline and compare_baseline: a reference that is MAX itself, or stored tensors."""

from maxparity.compare.against_baseline import against_baseline
from maxparity.compare.sides import Sides
from maxparity.compare.standalone import TOLERANCES, precision_shown
from maxparity.stages.job import Job
from maxparity.store.folders import open_folder, token_ids
from maxparity.store.layout import TENSORS
from maxparity.store.tables import write_result
from maxparity.store.tensors import Dump, DumpWriter


def copy_stored(job: Job) -> None:
    """Put stored tensors under the names of this run's probes."""
    assert job.plan.baseline is not None
    if job.plan.baseline.path is None:
        (job.scratch / "run_baseline").touch()
        return
    tensors, probes = open_folder(job.plan.baseline.path), job.probes
    with DumpWriter(job.folder / TENSORS) as writer:
        for name, ids in token_ids(tensors).items():
            probe = next(probe for probe in probes if probe.ids == ids)
            for tap in (tap for tap in tensors if name in tensors[tap]):
                rows = tensors[tap][name]()[:]
                writer.add(probe.name, tap, rows, max(len(ids) - len(rows), 0))


def compare(job: Job) -> None:
    plan, folder = job.plan, job.entries["dump_baseline"] / TENSORS
    sides = None
    if "dump_reference" in job.entries:
        dumps = job.entries["dump_reference"], job.entries["dump_max"]
        sides = Sides(*dumps, plan.candidate.arithmetic, plan.alignment)
    stored = open_folder(folder)
    runs = [plan.candidate, *([plan.baseline.run] if plan.baseline and plan.baseline.run else [])]
    precisions = [run.arithmetic.replace("tf32", "float16") for run in runs]
    tolerance = max(TOLERANCES[p] for p in (*precisions, precision_shown(stored, list(stored))))
    candidate = Dump(job.entries["dump_max"] / TENSORS)
    write_result(job.folder, against_baseline(Dump(folder), candidate, tolerance, sides))
