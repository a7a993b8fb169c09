"""compare_baseline: the candidate against a reference that is MAX itself, or stored tensors."""

from maxparity.compare.judge.against_baseline import against_baseline
from maxparity.compare.judge.standalone import TOLERANCES, precision_shown
from maxparity.compare.match.sides import Sides
from maxparity.pipeline import conditions
from maxparity.pipeline.job import Job
from maxparity.pipeline.stage import Stage, Step
from maxparity.store.dumps.folders import open_folder
from maxparity.store.dumps.tensors import Dump
from maxparity.store.layout import TENSORS
from maxparity.store.tables import write_result


def run(job: Job) -> None:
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


STAGE = Stage(
    name="compare_baseline",
    module=__name__,
    steps=[Step("workflow", run)],
    when=lambda route: route.runs("dump_baseline"),
    reads=lambda route: [
        *(["dump_reference"] if conditions.loads(route) else []),
        route.running("dump_max"),
        "dump_baseline",
    ],
    key=lambda route: {"alignment": route.plan.alignment},
    holds="workflow",
)
