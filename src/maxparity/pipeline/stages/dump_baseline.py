"""dump_baseline: a reference that is MAX itself, or stored tensors."""

from pathlib import Path
from typing import Any

from maxparity.pipeline import keys
from maxparity.pipeline.dumping import dump_candidate
from maxparity.pipeline.job import Job
from maxparity.pipeline.route import Route
from maxparity.pipeline.workers.calling import Workers
from maxparity.store.dumps.folders import open_folder, token_ids
from maxparity.store.dumps.tensors import DumpWriter
from maxparity.store.layout import TENSORS


def run(job: Job, workers: Workers) -> None:
    baseline = job.plan.baseline
    assert baseline is not None
    if baseline.path:
        workers.workflow.call(_copy_stored, job, baseline.path)
    elif baseline.run:
        workers.baseline.call(dump_candidate, job, baseline.run, job.probes, job.folder)


def _copy_stored(job: Job, path: Path) -> None:
    """Put stored tensors under the names of this run's probes."""
    tensors, probes = open_folder(path), job.probes
    with DumpWriter(job.folder / TENSORS) as writer:
        for name, ids in token_ids(tensors).items():
            probe = next(probe for probe in probes if probe.ids == ids)
            for tap in (tap for tap in tensors if name in tensors[tap]):
                rows = tensors[tap][name]()[:]
                writer.add(probe.name, tap, rows, max(len(ids) - len(rows), 0))


def key(route: Route) -> dict[str, Any]:
    plan, baseline = route.plan, route.plan.baseline
    if baseline and (run := baseline.run):
        return {"candidate": keys.of_candidate(run), "runtime": keys.of_runtime(plan, run)}
    return {"stored": baseline and baseline.digest}
