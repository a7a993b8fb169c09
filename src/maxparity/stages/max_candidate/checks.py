"""Runs the untapped port under one of MAX's own checks, which end the process when they fire."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from maxparity.diagnose.max_output import FINISHED, LOADED, read_check
from maxparity.diagnose.serving.player import play
from maxparity.errors import StageError
from maxparity.plan.debug import debug_environment
from maxparity.records.serving import Request, Scenario
from maxparity.runners.compiled import load_compiled
from maxparity.runners.options import STEPPED
from maxparity.stages.job import Job
from maxparity.store.tables import write_result

KEPT_BYTES = 1 << 20


def _check(name: str, job: Job) -> None:
    environment = os.environ | debug_environment(job.plan.candidate.debug, name)
    command = [sys.executable, "-P", "-m", __name__, str(job.scratch / "job.json")]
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


nan_check = partial(_check, "nan_check")
uninitialized_read_check = partial(_check, "uninitialized_read_check")
pre_jit = partial(_check, "pre_jit")


def _exercise(job: Job) -> None:
    model = load_compiled(job.plan.candidate, STEPPED, job.widened)
    print(LOADED)
    for probe in job.probes:
        steps = len(probe.continuation) - 1
        request = Request(probe=probe.name, prompt=len(probe.prompt_ids), steps=steps)
        scenario = Scenario(condition="incremental_decode", requests=[request])
        list(play(model, scenario, {probe.name: probe.ids}))
    print(FINISHED)


if __name__ == "__main__":
    _exercise(Job.model_validate_json(Path(sys.argv[1]).read_bytes()))
