"""Runs the workflow inside the test's process."""

from benchmarks import running
from benchmarks.running import MostlyHere, route_of, run_plan
from maxparity.pipeline.report import write_reports

__all__ = ["MostlyHere", "route_of", "run_plan", "run_stages", "write_reports"]


def run_stages(settings, *more, **options):
    """It searches for no edit unless `search_seconds` is given."""
    return running.run_stages({"search_seconds": 0} | settings, *more, **options)
