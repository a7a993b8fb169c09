"""Everything that a run's stages found, read from the store."""

from dataclasses import dataclass
from pathlib import Path

from maxparity.plan.route import Route
from maxparity.records.diagnosis import Diagnosis
from maxparity.records.plan import Plan
from maxparity.records.probes import Probe
from maxparity.records.results import (
    Accumulated,
    AgainstBaseline,
    Comparison,
    Health,
    Local,
    MaxCheck,
    Preflight,
    Validation,
)
from maxparity.records.serving import Ladder
from maxparity.records.sites import Match
from maxparity.report.privacy import Scrubber
from maxparity.store import layout
from maxparity.store.entries import Entry, Manifest
from maxparity.store.tables import R, read_records, read_result


@dataclass(frozen=True)
class Evidence:
    plan: Plan
    entries: dict[str, Entry]
    manifests: dict[str, Manifest]
    preflight: Preflight
    health: Health
    validation: Validation
    probes: list[Probe]
    comparison: Comparison | None
    local: list[Local]
    accumulated: list[Accumulated]
    diagnosis: Diagnosis | None
    ladder: Ladder | None
    checks: list[MaxCheck]
    matches: list[Match]
    baseline: AgainstBaseline | None

    def reused(self, stage: str) -> bool:
        return self.manifests[stage].run_id != self.plan.run_id


def gather(plan: Plan, scrub: Scrubber) -> Evidence:
    """Text that may be shared is scrubbed here, before a page escapes it."""
    route = Route(plan)
    entries = {stage: route.entry(stage) for stage in route.stages()}
    paths: dict[str, Path] = {stage: entry.path for stage, entry in entries.items()}

    def result(stage: str, kind: type[R]) -> R | None:
        return scrub.record(read_result(paths[stage], kind)) if stage in paths else None

    def table(stage: str, name: str, kind: type[R]) -> list[R]:
        return read_records(paths[stage] / name, kind) if stage in paths else []

    return Evidence(
        plan=plan,
        entries=entries,
        manifests={stage: entry.manifest() for stage, entry in entries.items()},
        preflight=read_result(paths["preflight"], Preflight),
        health=read_result(paths["check_reference"], Health),
        validation=read_result(paths["validate_comparator"], Validation),
        probes=list(map(scrub.probe, table("check_reference", layout.PROBES, Probe))),
        comparison=result("compare", Comparison),
        local=table("compare", layout.LOCAL, Local),
        accumulated=table("compare", layout.ACCUMULATED, Accumulated),
        diagnosis=result("bisect", Diagnosis),
        ladder=result("serve_check", Ladder),
        checks=[read_result(paths[name], MaxCheck) for name in plan.checks if name in paths],
        matches=table("compare", layout.MATCHES, Match),
        baseline=result("compare_baseline", AgainstBaseline),
    )
