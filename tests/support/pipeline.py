"""Runs the workflow inside the test's process."""

from benchmarks import running
from benchmarks.running import MostlyHere, route_of, run_plan
from maxparity.pipeline.report import write_reports

__all__ = ["MostlyHere", "route_of", "run_plan", "run_stages", "write_reports"]


def run_stages(settings, *more, **options):
    """Edits are searched only with `search_seconds`, and kernels checked with `kernel_seconds`."""
    if "kernel_seconds" not in settings:
        settings = settings | {"waive": [settings.get("waive") or "", "kernels"]}
    return running.run_stages({"search_seconds": 0} | settings, *more, **options)
