"""Stages that run the untapped port under one of MAX's own checks, which end it when they fire."""

import os
import subprocess
import sys
from pathlib import Path

from maxparity.candidate.compiled.max_output import FINISHED, LOADED, read_check
from maxparity.candidate.opening import open_runner
from maxparity.candidate.options import STEPPED
from maxparity.errors import StageError
from maxparity.pipeline.job import Job
from maxparity.pipeline.workers.calling import Workers
from maxparity.plan.settings.debug import debug_environment
from maxparity.records.serving import Request, Scenario
from maxparity.serving.decoding.scheduler import play
from maxparity.store.tables import write_result

KEPT_BYTES = 1 << 20


def run(job: Job, workers: Workers) -> None:
    workers.candidate.call(_under_the_check, job)


def _under_the_check(job: Job) -> None:
    """MAX reads the check as it is imported, and ends the process when it fires."""
    name = job.stage
    environment = os.environ | debug_environment(job.plan.candidate.debug, name)
    (job_file := job.scratch / "job.json").write_text(job.model_dump_json(), encoding="utf-8")
    command = [sys.executable, "-P", "-m", __name__, str(job_file)]
    output = ""
    with subprocess.Popen(
        command,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as child:
        for line in child.stdout or ():
            # MAX announces each poisoned allocation, and in report mode its output has no bound.
            if len(output) < KEPT_BYTES and not line.startswith("DEBUG_ALLOC_POISON"):
                output += line
                print(line, end="")
    port = job.plan.candidate.port
    result = read_check(name, output, child.returncode, port.snapshot.parent if port else None)
    if result is None:
        raise StageError(f"MAX ended with status {child.returncode}, and not through the check.")
    write_result(job.folder, result)


def _exercise(job: Job) -> None:
    with open_runner("compiled", job.plan.candidate, STEPPED, job.widened) as model:
        print(LOADED)
        for probe in job.probes:
            steps = len(probe.continuation) - 1
            request = Request(probe=probe.name, prompt=len(probe.prompt_ids), steps=steps)
            scenario = Scenario(condition="incremental_decode", requests=[request])
            list(play(model, scenario, {probe.name: probe.ids}))
    print(FINISHED)


if __name__ == "__main__":
    _exercise(Job.model_validate_json(Path(sys.argv[1]).read_bytes()))
