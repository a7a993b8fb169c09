"""compare_baseline: the candidate against a reference that is MAX itself, or stored tensors."""

from maxparity.compare.judge.against_baseline import against_baseline
from maxparity.compare.judge.standalone import TOLERANCES, precision_shown
from maxparity.compare.match.sides import Sides
from maxparity.pipeline.job import Job
from maxparity.pipeline.workers.calling import Workers
from maxparity.store.dumps.folders import open_folder
from maxparity.store.dumps.tensors import Dump
from maxparity.store.layout import TENSORS
from maxparity.store.tables import write_result


def run(job: Job, workers: Workers) -> None:
    workers.workflow.call(_compare, job)


def _compare(job: Job) -> None:
    plan, folder = job.plan, job.inputs["baseline"] / TENSORS
    sides = None
    if "reference" in job.inputs:
        sides = Sides(*job.dumps, plan.candidate.arithmetic, plan.alignment)
    stored = open_folder(folder)
    runs = [plan.candidate, *([plan.baseline.run] if plan.baseline and plan.baseline.run else [])]
    precisions = [run.arithmetic.replace("tf32", "float16") for run in runs]
    tolerance = max(TOLERANCES[p] for p in (*precisions, precision_shown(stored, list(stored))))
    candidate = Dump(job.inputs["candidate"] / TENSORS)
    write_result(job.folder, against_baseline(Dump(folder), candidate, tolerance, sides))
