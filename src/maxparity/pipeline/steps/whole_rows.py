"""Dumps the candidate again for bisect, if a fault lies in rows that its dump did not keep."""

from itertools import pairwise

from pydantic import TypeAdapter

from maxparity.compare.match.sides import sides_of
from maxparity.pipeline.job import Job
from maxparity.pipeline.stages.dump_max import runs_twice
from maxparity.pipeline.steps import built
from maxparity.pipeline.steps.candidate_dump import Extent, add_exact, dump, dump_candidate
from maxparity.records.results import Comparison
from maxparity.store.tables import read_result

ASKED = "whole rows.json"
_DUMP = "with whole rows"
_TAPS = TypeAdapter(list[str])


def ask(job: Job) -> None:
    """Name the candidate's taps on both sides of each such fault."""
    faults = read_result(job.entries["compare"], Comparison).faults
    if not (wanted := {fault.tap for fault in faults if fault.is_projected}):
        return
    dumps = job.entries["dump_reference"], job.entries["dump_max"]
    points = sides_of(*dumps, job.plan.candidate.arithmetic, job.plan.alignment).alignment.points
    ends = (pair for pair in pairwise([points[0], *points]) if pair[1].tap in wanted)
    (job.scratch / ASKED).write_bytes(_TAPS.dump_json([p.source for pair in ends for p in pair]))


def dump_again(job: Job) -> None:
    candidate, folder = job.plan.candidate, job.scratch / _DUMP
    extent = Extent.of_probes(job, _TAPS.validate_json((job.scratch / ASKED).read_bytes()))
    if job.runner == "traced":
        with built.kept_or_new(job, stays=True) as model:
            dump(model, job.probes, folder, extent)
    else:
        dump_candidate(job, candidate, job.probes, folder, extent)
    if runs_twice(job.plan):
        add_exact(candidate, job.probes, folder, job.scratch, extent)


def with_whole_rows(job: Job) -> Job:
    """Put that dump, if there is one, in the stored one's place."""
    if not (job.scratch / ASKED).exists():
        return job
    return job.model_copy(update={"entries": job.entries | {"dump_max": job.scratch / _DUMP}})
