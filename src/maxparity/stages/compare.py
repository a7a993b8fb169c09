"""compare: accumulated and local error at every point."""

from maxparity.compare.comparison import compare_sides
from maxparity.compare.sides import Sides
from maxparity.reference.replay import Replay
from maxparity.reference.runner import Runner
from maxparity.stages.job import Job
from maxparity.store.tables import write_result


def open_sides(job: Job) -> tuple[Sides, Replay]:
    arithmetic = job.plan.candidate.arithmetic
    sides = Sides(job.entries["dump_reference"], job.entries["dump_max"], arithmetic)
    return sides, Replay(Runner(job.plan.reference), sides.candidate, job.probes, arithmetic)


def run(job: Job) -> None:
    write_result(job.folder, compare_sides(*open_sides(job), job.folder))
