"""dump_baseline: a reference that is MAX itself, or stored tensors."""

from typing import TYPE_CHECKING, Any

from maxparity.pipeline import conditions, keys
from maxparity.pipeline.job import Job
from maxparity.pipeline.stage import Stage, Step
from maxparity.pipeline.steps import state
from maxparity.pipeline.steps.candidate_dump import dump_candidate
from maxparity.store.dumps.folders import open_folder, token_ids
from maxparity.store.dumps.tensors import DumpWriter
from maxparity.store.layout import TENSORS

if TYPE_CHECKING:
    from maxparity.pipeline.route import Route


def copy_stored(job: Job) -> None:
    """Put stored tensors under the names of this run's probes."""
    assert job.plan.baseline is not None
    if job.plan.baseline.path is None:
        state.ask_for(job, "run_baseline")
        return
    tensors, probes = open_folder(job.plan.baseline.path), job.probes
    with DumpWriter(job.folder / TENSORS) as writer:
        for name, ids in token_ids(tensors).items():
            probe = next(probe for probe in probes if probe.ids == ids)
            for tap in (tap for tap in tensors if name in tensors[tap]):
                rows = tensors[tap][name]()[:]
                writer.add(probe.name, tap, rows, max(len(ids) - len(rows), 0))


def run_baseline(job: Job) -> None:
    assert job.plan.baseline is not None
    assert job.plan.baseline.run is not None
    dump_candidate(job, job.plan.baseline.run, job.probes, job.folder)


def _key(route: "Route") -> dict[str, Any]:
    plan, baseline = route.plan, route.plan.baseline
    if baseline and (run := baseline.run):
        return {"candidate": keys.of_candidate(run), "runtime": keys.of_runtime(plan, run)}
    return {"stored": baseline and baseline.digest}


STAGE = Stage(
    name="dump_baseline",
    module=__name__,
    steps=[Step("workflow", copy_stored), Step("baseline", run_baseline, when="run_baseline")],
    when=lambda route: bool(route.submitted.baseline) and conditions.is_tapped(route),
    reads=lambda _: ["check_reference"],
    after=lambda _: ["gate"],
    key=_key,
    runner=lambda _: "compiled",
    holds="baseline",
)
