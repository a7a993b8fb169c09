"""The last stage: gathers from the store what the others found, and has it written."""

from pathlib import Path

from maxparity.errors import InputError
from maxparity.pipeline.protocol import ONLY_KERNELS, STAGES
from maxparity.pipeline.route import Goal, Route
from maxparity.records.diagnosis import Diagnosis
from maxparity.records.evidence.checks import Isolated
from maxparity.records.evidence.serving import ServingResult
from maxparity.records.graph import Trace
from maxparity.records.kernels import KernelsResult
from maxparity.records.plan import Finished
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
from maxparity.records.sites import Match
from maxparity.records.verdict import Verdict
from maxparity.report import write
from maxparity.report.crash import write_crash_report
from maxparity.report.kernels import write_kernels
from maxparity.report.terminal import Render, render_terminal
from maxparity.store import layout
from maxparity.store.tables import R, read_records, read_result
from maxparity.store.usage import reserve
from maxparity.verdict.run_results import Layers, RunResults


def write_reports(route: Route, render: Render = render_terminal) -> tuple[Verdict, str]:
    """Return the verdict and the text for the terminal."""
    return write.write_reports(gather(route), render)


def write_crash(route: Route, message: str, log: Path) -> str:
    """Return a sentence that says where the report is."""
    entries = {stage: route.entry(stage) for stage in route.stages() if route.is_done(stage)}
    checks = [route.result(name, MaxCheck) for name in route.plan.checks if name in entries]
    return write_crash_report(route.plan, entries, checks, message, log)


def gather(route: Route) -> RunResults:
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

    plan, first = route.plan, layers("compare", "bisect")
    traced = paths.get("dump_max") if plan.traces else None
    probes = read_records(paths["check_reference"] / layout.PROBES, Probe)
    validated = result("validate_compiled", Validation) or result("validate_comparator", Validation)
    return RunResults(
        plan=plan,
        entries=entries,
        manifests={stage: entry.manifest() for stage, entry in entries.items()},
        preflight=read_result(paths["preflight"], Preflight),
        health=read_result(paths["check_reference"], Health),
        validation=validated or Validation(checks=[], suspect_sites=[]),
        probes=probes,
        traced=first if traced else None,
        running=layers("compare_compiled", "bisect_compiled") if plan.traces else first,
        kernels=result("kernels", KernelsResult),
        stepped=result("check_decoding", ServingResult),
        served=result("serve_check", ServingResult),
        tokenizer=read_result(traced, ServingResult, layout.TOKENIZER) if traced else None,
        checks=[read_result(paths[name], MaxCheck) for name in plan.checks if name in paths],
        baseline=result("compare_baseline", AgainstBaseline),
        isolated=result("isolate_op", Isolated),
        own_decoding=result("step_reference", ServingResult),
        trace_notes=read_result(traced, Trace).notes if traced else [],
    )


def _write_kernels(route: Route) -> str:
    if not route.runs("kernels"):
        raise InputError(f"check_kernels needs a traced graph. {route.plan.untraced}")
    reserve(Finished(plan=route.plan, keys={name: route.key(name) for name in route.stages()}))
    result = route.result("kernels", KernelsResult)
    return write_kernels(route.plan, result, route.entry("kernels").path)


VERDICT = Goal(STAGES, lambda route: write_reports(route)[1])
CHECK_KERNELS = Goal(ONLY_KERNELS, _write_kernels)
