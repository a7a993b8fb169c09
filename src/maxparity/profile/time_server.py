"""time_server: how fast a real server answers and, on a busy GPU, which kernels take the time."""

import shutil

from maxparity.errors import StageError
from maxparity.pipeline.job import Job
from maxparity.pipeline.workers.calling import Workers
from maxparity.profile.records import Latency, ServerTiming
from maxparity.store.tables import write_result

BUSY = 0.5  # the share of the time in which a GPU works, below which the host is the limit
NO_KERNELS = "MAX's profile lists no kernels. The log of time_server has what nsys said."


def run(job: Job, workers: Workers) -> None:
    workers.workflow.call(_time_server, job)


def _time_server(job: Job) -> None:
    """A tool that fails costs only its own figures."""
    from maxparity.candidate.served.server import serving
    from maxparity.profile import max_tools

    candidate, latency, kernels = job.plan.candidate, None, []
    try:
        with serving(candidate, {}, job.plan.serve_timeout) as url:
            latency = max_tools.latency(candidate, url, job.scratch)
        note = why_no_kernels(latency, bool(candidate.target and candidate.target.api == "hip"))
        if note is None and candidate.devices != "cpu":
            kernels = max_tools.gpu_kernels(candidate, job.scratch)
            note = None if kernels else NO_KERNELS
    except StageError as error:
        note = f"Not all times were measured, in the stage time_server: {error}"
    notes = [note] if note and (candidate.devices != "cpu" or latency is None) else []
    write_result(job.folder, ServerTiming(latency=latency, kernels=kernels, notes=notes))


def why_no_kernels(latency: Latency, is_amd: bool) -> str | None:
    if latency.utilisation and max(latency.utilisation) < BUSY:
        return "The GPU is mostly idle, so the host is the limit, and its kernels were not timed."
    if is_amd or not shutil.which("nsys"):
        return "The kernels were not timed: MAX needs an NVIDIA GPU and nsys on PATH for that."
    return None
