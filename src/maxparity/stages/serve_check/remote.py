"""Prepares the check of the server at serve_url, when no model is compiled here."""

from maxparity.compare.sides import ReferenceDump
from maxparity.records.serving import Runtime, Stepping
from maxparity.stages.job import Job
from maxparity.stages.serve_check import state


def run(job: Job) -> None:
    """With no stepped model to measure, the noise is the reference's at the same arithmetic."""
    candidate = job.plan.candidate
    reference = ReferenceDump(job.entries["dump_reference"], candidate.arithmetic)
    noise = {
        probe.name: reference.logit_noise(probe.name)[-len(probe.continuation) - 1 :].tolist()
        for probe in job.probes
    }
    runtime = Runtime(max_length=candidate.max_length)
    state.save(
        job,
        Stepping(
            runtime=runtime, subchecks=[], failures=[], logit_noise=noise, flips=reference.flips
        ),
    )
    state.ask_for(job, "serve")
