"""bisect: where each fault originates, and its cause."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from maxparity.compare.cones import Cones
from maxparity.compare.figures import Figures
from maxparity.diagnose.doubts import as_declared, with_doubts
from maxparity.diagnose.lines import Lines
from maxparity.records.results import Comparison
from maxparity.stages import conditions
from maxparity.stages.compare import evaluations_of
from maxparity.stages.job import Job
from maxparity.stages.stage import Stage, Step
from maxparity.store.layout import LOCAL_TOKENS
from maxparity.store.slices import write_slices
from maxparity.store.tables import read_result, write_result


def run(job: Job) -> None:
    from maxparity.diagnose.diagnostician import Diagnostician
    from maxparity.diagnose.weights_audit import Audit

    compared, dumped = job.entries["compare"], job.entries["dump_max"]
    comparison, evaluations = read_result(compared, Comparison), evaluations_of(job)
    subject = "MAX" if job.plan.candidate.backend == "max" else "The candidate"
    figures, diagnoses = Figures(), []
    for evaluation in filter(None, (evaluations.first, evaluations.declared)):
        is_declared = evaluation is evaluations.declared
        if faults := [fault for fault in comparison.faults if fault.is_declared == is_declared]:
            sides, replay = evaluation.sides, evaluation.replay
            audit = Audit(replay.runner, sides)
            diagnostician = Diagnostician(faults, _probes_by_tap(compared), sides, replay, audit)
            diagnostician.figures = figures
            diagnosis = diagnostician.diagnose(subject)
            diagnoses.append(as_declared(diagnosis, comparison) if is_declared else diagnosis)
    findings = [with_doubts(f, comparison) for found in diagnoses for f in found.findings]
    if (traced := job.entries.get("dump_traced", dumped)) != dumped or evaluations.cones:
        lines = Lines(traced, evaluations.cones or Cones(traced, evaluations.first.sides.replayed))
        findings = [lines.place(finding, comparison.faults) for finding in findings]

    write_slices(job.folder, figures.slices)
    skipped = [gap for found in diagnoses for gap in found.skipped]
    changes = {"findings": findings, "settings": comparison.settings, "skipped": skipped}
    write_result(job.folder, diagnoses[0].model_copy(update=changes))


def _probes_by_tap(compared: Path) -> dict[str, set[str]]:
    table = pq.read_table(compared / LOCAL_TOKENS, columns=["tap", "probe"])
    probes = defaultdict(set)
    for row in table.group_by(["tap", "probe"]).aggregate([]).to_pylist():
        probes[row["tap"]].add(row["probe"])
    return probes


STAGE = Stage(
    name="bisect",
    module=__name__,
    steps=[Step("reference", run)],
    when=lambda route: conditions.has_faulty_layers(route, "compare"),
    reads=lambda _: ["compare"],
)
COMPILED = replace(
    STAGE,
    name="bisect_compiled",
    when=lambda route: conditions.has_faulty_layers(route, "compare_compiled"),
    reads=lambda _: ["compare_compiled"],
    runner=lambda _: "compiled",
)
