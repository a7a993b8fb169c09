"""Writes what a run was for."""

from maxparity.profile.write import write_profile
from maxparity.records.plan import Plan
from maxparity.report.write import write_reports
from maxparity.sweep.write import write_sweep


def write_goal(plan: Plan) -> str:
    """Return the text for the terminal."""
    if plan.goal == "config_sweep":
        return write_sweep(plan)[1]
    if plan.goal == "profile":
        return write_profile(plan)[1]
    return write_reports(plan)[1]
