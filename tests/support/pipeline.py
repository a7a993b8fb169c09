"""Runs the workflow inside the test's process."""

from benchmarks.running import MostlyHere, route_of, run_plan, run_stages
from maxparity.pipeline.report import write_reports

__all__ = ["MostlyHere", "route_of", "run_plan", "run_stages", "write_reports"]
