"""Reads what a run's stages found from the store."""

from pathlib import Path

from maxparity.pipeline.route import Route
from maxparity.records.diagnosis import Diagnosis
from maxparity.records.graph import Trace
from maxparity.records.plan import Plan
from maxparity.records.probes import Probe
from maxparity.records.results import (
    Accumulated,
    AgainstBaseline,
    Comparison,
    Health,
    Isolated,
    Local,
    MaxCheck,
    Preflight,
    Validation,
)
from maxparity.records.serving import OwnDecoding, Served, ServingResult
from maxparity.records.sites import Match
from maxparity.store import layout
from maxparity.store.tables import R, read_records, read_result
from maxparity.verdict.run_results import Evidence, Layers


def gather(plan: Plan) -> Evidence:
    route = Route(plan)
    entries = {stage: route.entry(stage) for stage in route.whole()}
    paths: dict[str, Path] = {stage: entry.path for stage, entry in entries.items()}

    def result(stage: str, kind: type[R]) -> R | None:
        return read_result(paths[stage], kind) if stage in paths else None

    def layers(compare: str, bisect: str) -> Layers | None:
        if (comparison := result(compare, Comparison)) is None:
            return None
        return Layers(
            folder=paths[compare],
            comparison=comparison,
            local=read_records(paths[compare] / layout.LOCAL, Local),
            accumulated=read_records(paths[compare] / layout.ACCUMULATED, Accumulated),
            matches=read_records(paths[compare] / layout.MATCHES, Match),
            diagnosis=result(bisect, Diagnosis),
        )

    plan = route.plan
    traced = paths.get("dump_max") if plan.traces else None
    probes = read_records(paths["check_reference"] / layout.PROBES, Probe)
    validated = result("validate_compiled", Validation) or result("validate_comparator", Validation)
    return Evidence(
        plan=plan,
        entries=entries,
        manifests={stage: entry.manifest() for stage, entry in entries.items()},
        preflight=read_result(paths["preflight"], Preflight),
        health=read_result(paths["check_reference"], Health),
        validation=validated or Validation(checks=[], suspect_sites=[]),
        probes=probes,
        traced=layers("compare", "bisect") if traced else None,
        running=layers(route.running("compare"), route.running("bisect")),
        stepped=result("check_decoding", ServingResult),
        served=result("serve_check", ServingResult),
        tokenizer=read_records(traced / layout.TOKENIZER, Served)[0] if traced else None,
        checks=[read_result(paths[name], MaxCheck) for name in plan.checks if name in paths],
        baseline=result("compare_baseline", AgainstBaseline),
        isolated=result("isolate_op", Isolated),
        own_decoding=result("step_reference", OwnDecoding),
        trace_notes=read_result(traced, Trace).notes if traced else [],
    )
