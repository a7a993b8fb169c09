"""bisect: where each fault originates, and its cause."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.parquet as pq

from maxparity.compare.match.cones import Cones
from maxparity.compare.measure.figures import Figures
from maxparity.diagnose.doubts import as_declared, with_doubts, with_guessed_ends
from maxparity.diagnose.gaps import Gaps
from maxparity.diagnose.lines import Lines
from maxparity.diagnose.op_diff.select_modules import choose, holders_of, modules_of, wanted_of
from maxparity.diagnose.own_kernels import with_kernels
from maxparity.diagnose.rank import rank
from maxparity.pipeline import conditions
from maxparity.pipeline.job import Job
from maxparity.pipeline.stage import Stage, Step
from maxparity.pipeline.stages.compare import evaluations_of
from maxparity.pipeline.steps import one_device, op_diff, whole_rows
from maxparity.records.config_values import stated_numbers
from maxparity.records.diagnosis import Diagnosis
from maxparity.records.graph import Trace
from maxparity.records.results import Comparison, Local
from maxparity.records.sites import Match
from maxparity.records.tape import Request
from maxparity.records.verdict import Finding, Source
from maxparity.report.words.findings import finding_of
from maxparity.store.dumps.slices import write_slices
from maxparity.store.layout import LOCAL_TOKENS, MATCHES, SOURCES
from maxparity.store.tables import read_records, read_result, write_result

if TYPE_CHECKING:
    from maxparity.compare.judge.evaluations import Evaluation
    from maxparity.reference.replay.isolated import Replay

_SO_FAR = "diagnosis.json"


def run(job: Job) -> None:
    from maxparity.diagnose.catalogue.causes.weights import weight_differences
    from maxparity.diagnose.catalogue.search import audit_rows, search_catalogue
    from maxparity.diagnose.replicas import with_replicas
    from maxparity.diagnose.skipping import Skipped
    from maxparity.diagnose.weights.audit import Audit

    job = whole_rows.with_whole_rows(job)
    compared, dumped = job.entries["compare"], job.entries["dump_max"]
    comparison, evaluations = read_result(compared, Comparison), evaluations_of(job)
    figures, diagnoses, probes = Figures(), [], _probes_by_tap(compared)
    for evaluation in filter(None, (evaluations.first, evaluations.declared)):
        is_declared = evaluation is evaluations.declared
        if faults := [fault for fault in comparison.faults if fault.is_declared == is_declared]:
            sides, replay = evaluation.sides, evaluation.replay
            audit = Audit(replay.runner, sides)
            raised = Skipped()
            differences = weight_differences(audit, raised)
            known = search_catalogue(faults, probes, sides, replay, differences, figures, raised)
            diagnosis = Diagnosis(
                findings=[finding_of(conclusion, _subject(job)) for conclusion in rank(known)],
                weights_audited=len(audit.weights),
                weights=audit_rows(audit, differences, faults, sides),
                skipped=raised.gaps(),
            )
            diagnoses.append(as_declared(diagnosis, comparison) if is_declared else diagnosis)
    findings = [f for found in diagnoses for f in found.findings]
    lines, sides = None, evaluations.first.sides
    if (traced := job.entries.get("dump_traced", dumped)) != dumped or evaluations.cones:
        lines = Lines(traced, evaluations.cones or Cones(traced, sides.replayed), sides)
        placed = (lines.place(finding, comparison.faults) for finding in findings)
        findings = [Gaps(lines).place_skipped(finding, comparison.faults) for finding in placed]
    for fault in (fault for fault in comparison.faults if fault.is_apart):
        findings = with_replicas(findings, fault, sides, lines)

    shown = {figure.slice for finding in findings for figure in finding.figures}
    write_slices(job.folder, [piece for piece in figures.slices if piece.name in shown])
    skipped = [gap for found in diagnoses for gap in found.skipped]
    changes = {"findings": findings, "settings": comparison.settings, "skipped": skipped}
    diagnosis = diagnoses[0].model_copy(update=changes)
    request = _request(job, findings, comparison, evaluations.first, lines)
    if request.wanted or request.repairs:
        op_diff.ask(job, request)
        (job.scratch / _SO_FAR).write_text(diagnosis.model_dump_json(), encoding="utf-8")
    else:
        _conclude(job, diagnosis, comparison)


def _request(
    job: Job,
    findings: list[Finding],
    comparison: Comparison,
    first: "Evaluation[Replay]",
    lines: Lines | None,
) -> Request:
    from maxparity.diagnose.repairs.tasks import tasks_for, write_targets

    candidate = job.plan.candidate
    if job.runner == "compiled" or candidate.quantisation:
        return Request(wanted=[])
    exact = _searchable(comparison)
    wanted = choose(findings, exact, first.sides, candidate.model.sizes)
    # A kernel of the port's own may crash on what a changed op gives it.
    if lines is None or read_result(job.entries["dump_max"], Trace).kernels:
        return Request(wanted=wanted)
    tokens = pq.read_table(job.entries["compare"] / LOCAL_TOKENS)
    if tasks := tasks_for(findings, exact, tokens, lines.is_sure):
        write_targets(tasks, first.sides, first.replay, job.scratch / op_diff.TARGETS)
    numbers = set(
        stated_numbers(first.replay.runner.model.config.get_text_config().to_dict()).values()
    )
    unless_repaired = {
        task.finding: own
        for task in tasks
        if not modules_of(findings[task.finding], exact, first.sides)
        for module in list(holders_of(findings[task.finding], exact, first.sides))[:1]
        for own in wanted_of(module, first.sides)
    }
    return Request(
        wanted=wanted, repairs=tasks, numbers=sorted(numbers), unless_repaired=unless_repaired
    )


def find_partings(job: Job) -> None:
    from maxparity.diagnose.op_diff.findings import Partings, without_repeats
    from maxparity.diagnose.op_diff.pairing import Pairing
    from maxparity.diagnose.repairs.findings import with_repairs
    from maxparity.diagnose.skipping import Skipped

    job = whole_rows.with_whole_rows(job)
    diagnosis = Diagnosis.model_validate_json((job.scratch / _SO_FAR).read_bytes())
    comparison, skipped = read_result(job.entries["compare"], Comparison), Skipped()
    exact = _searchable(comparison)
    # A wrong guess may index past a tensor's end, which a GPU does not recover from.
    evaluations = evaluations_of(job, job.plan.reference.model_copy(update={"devices": "cpu"}))
    first, cones = evaluations.first, evaluations.cones
    recorded = [module.site for module in op_diff.asked(job).wanted]
    repairs = {found.task.finding: found for found in op_diff.repairs_found(job)}
    unrepaired = {
        task.finding: (module.site, task.probe) for task, module in op_diff.unrepaired(job)
    }
    sites = [*recorded, *(site for site, _ in unrepaired.values())]
    pairing = Pairing(sites, first.sides, first.replay, job.scratch / op_diff.TAPES)
    config = first.replay.runner.model.config.get_text_config().to_dict()
    gaps = Gaps(Lines(job.entries["dump_max"], cones, first.sides)) if cones else None
    partings = Partings(pairing, config, _subject(job), _known(job, comparison), gaps)
    findings: list[Finding] = []
    for at, finding in enumerate(diagnosis.findings):
        found, table = [finding], None
        with skipped.if_it_raises("the operation at which the sides part", finding.sites[0]):
            if modules := modules_of(finding, exact, first.sides):
                table = pairing.frequency_line(next(iter(modules)))
                found = partings.explain(finding, modules, recorded)
            elif at in unrepaired:
                site, probe = unrepaired[at]
                fault = holders_of(finding, exact, first.sides)[site]
                found = [partings.place(finding, site, fault, probe)]
        findings += with_repairs(finding, found, repairs[at], table) if at in repairs else found
    changes = {"findings": without_repeats(findings), "skipped": diagnosis.skipped + skipped.gaps()}
    _conclude(job, diagnosis.model_copy(update=changes), comparison)


def _searchable(comparison: Comparison) -> list[Local]:
    return [fault for fault in comparison.faults if not (fault.is_declared or fault.is_apart)]


def _known(job: Job, comparison: Comparison) -> str | None:
    """Return a MAX port's source, and the names in the config that MAX resolved for it."""
    if not (port := job.plan.candidate.port) or job.runner != "traced":
        return None
    sources = (file.read_text("utf-8", "replace") for file in port.snapshot.parent.rglob("*.py"))
    return " ".join([*sources, *(setting.name for setting in comparison.settings)])


def _conclude(job: Job, diagnosis: Diagnosis, comparison: Comparison) -> None:
    matches = read_records(job.entries["compare"] / MATCHES, Match)
    findings = [
        with_guessed_ends(with_doubts(finding, comparison), comparison, matches)
        for finding in diagnosis.findings
    ]
    dumped = job.entries["dump_max"]
    if job.runner == "traced" and (kernels := read_result(dumped, Trace).kernels):
        cones, sources = evaluations_of(job).cones, read_records(dumped / SOURCES, Source)
        assert cones is not None
        findings = [
            with_kernels(finding, kernels, comparison.faults, cones, sources, dumped)
            for finding in findings
        ]
    diagnosis = diagnosis.model_copy(update={"findings": findings})
    if one_device.applies(job):
        (job.scratch / one_device.ASKED).write_text(diagnosis.model_dump_json(), encoding="utf-8")
    else:
        write_result(job.folder, diagnosis)


def add_one_device(job: Job) -> None:
    diagnosis = Diagnosis.model_validate_json((job.scratch / one_device.ASKED).read_bytes())
    findings = one_device.with_outcome(job, diagnosis.findings)
    write_result(job.folder, diagnosis.model_copy(update={"findings": findings}))


def _subject(job: Job) -> str:
    return "MAX" if job.plan.candidate.backend == "max" else "The candidate"


def _probes_by_tap(compared: Path) -> dict[str, set[str]]:
    table = pq.read_table(compared / LOCAL_TOKENS, columns=["tap", "probe"])
    probes = defaultdict(set)
    for row in table.group_by(["tap", "probe"]).aggregate([]).to_pylist():
        probes[row["tap"]].add(row["probe"])
    return probes


STAGE = Stage(
    name="bisect",
    module=__name__,
    steps=[
        Step("reference", whole_rows.ask),
        Step("candidate", whole_rows.dump_again, when=whole_rows.ASKED),
        Step("reference", run),
        Step("candidate", op_diff.examine_candidate, when=op_diff.REQUEST),
        Step("reference", find_partings, when=op_diff.REQUEST),
        Step("candidate", one_device.dump_alone, when=one_device.ASKED),
        Step("reference", add_one_device, when=one_device.ASKED),
    ],
    when=lambda route: conditions.has_faulty_layers(route, "compare"),
    reads=lambda _: ["compare"],
    holds="candidate",
    takes_built=True,
)
COMPILED = replace(
    STAGE,
    name="bisect_compiled",
    when=lambda route: conditions.has_faulty_layers(route, "compare_compiled"),
    reads=lambda _: ["compare_compiled"],
    runner=lambda _: "compiled",
    takes_built=False,
)
