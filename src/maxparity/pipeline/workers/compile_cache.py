"""Keeps two versions of MAX out of one compile cache: each deletes what the other compiled."""

from collections.abc import Mapping
from pathlib import Path

from maxparity.plan.host.installed import installed
from maxparity.records.plan import Plan
from maxparity.store.digests import cache_folder

VARIABLE = "MODULAR_CACHE_DIR"


def cache_apart(plan: Plan, side: str, environment: Mapping[str, str]) -> dict[str, str]:
    """The usual cache stays with this interpreter's version of MAX, or else the candidate's."""
    baseline = plan.environment("baseline")
    runs = [baseline, plan.candidate.environment] if baseline else []
    versions = [run.versions["max"] for run in runs if "max" in run.versions]
    if len(set(versions)) < 2:
        return {}
    own = installed(["max"])["versions"].get("max")
    version = versions[0] if side == "baseline" else versions[1]
    if version == (own if own in versions else versions[1]):
        return {}
    return {VARIABLE: str(Path(environment.get(VARIABLE) or cache_folder()) / f"max-{version}")}
