"""bisect: where each fault originates."""

from maxparity.diagnose.origins import locate
from maxparity.records.results import Comparison
from maxparity.stages.compare import open_sides
from maxparity.stages.job import Job
from maxparity.store.tables import read_result, write_result


def run(job: Job) -> None:
    comparison = read_result(job.entries["compare"], Comparison)
    write_result(job.folder, locate(comparison, *open_sides(job)))
