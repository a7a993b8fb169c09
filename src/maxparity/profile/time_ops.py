"""time_ops: the time of each op of the compiled model, on a CPU."""

import os
import sys
from pathlib import Path

from maxparity.candidate.opening import open_runner
from maxparity.candidate.options import DUMPED
from maxparity.errors import StageError
from maxparity.pipeline.job import Job
from maxparity.pipeline.workers.calling import Workers
from maxparity.plan.settings.debug import debug_environment
from maxparity.profile.count_costs import prompt_of
from maxparity.profile.op_log import BEGIN, END, read_passes, sites_of, stamped_lines, typical
from maxparity.profile.records import COSTS, PHASES, KernelTime, OpCost, Timing
from maxparity.store.tables import read_records, write_result

TURNS = 5  # after one that warms up


def run(job: Job, workers: Workers) -> None:
    workers.candidate.call(_time_ops, job)


def _time_ops(job: Job) -> None:
    (job_file := job.scratch / "job.json").write_text(job.model_dump_json(), encoding="utf-8")
    variables = os.environ | debug_environment({"op-log-level": "TRACE"})
    passes = read_passes(stamped_lines([sys.executable, "-P", "-m", __name__, job_file], variables))
    costs = read_records(job.inputs["costs"] / COSTS, OpCost)
    kernels, totals = [], []
    for phase in PHASES:
        total, ops = typical(passes[phase][1:])
        if not ops:
            raise StageError("MAX logged no op. Set compile=never to profile without timing.")
        sites = sites_of([name for name, _ in ops], [c for c in costs if c.phase == phase])
        totals.append(total)
        kernels += [
            KernelTime(phase=phase, name=name, site=sites[at] if sites else None, seconds=seconds)
            for at, (name, seconds) in enumerate(ops)
        ]
    timing = Timing(kernels=kernels, prefill_seconds=totals[0], decode_seconds=totals[1])
    write_result(job.folder, timing)


def _exercise(job: Job) -> None:
    ids = prompt_of(job)
    with open_runner("compiled", job.plan.candidate, DUMPED, job.widened) as model:
        for _ in range(1 + TURNS):
            handle = model.open(ids)
            for phase in PHASES:
                os.write(2, f"\n{BEGIN}{phase}\n".encode())
                model.forward([handle])
                os.write(2, f"\n{END}\n".encode())
                model.advance(handle, ids[-1])
            model.close(handle)


if __name__ == "__main__":
    _exercise(Job.model_validate_json(Path(sys.argv[1]).read_bytes()))
