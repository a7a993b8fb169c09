"""The searches on the reference's side. Each adds hypotheses, and asks `rank` what is open."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from maxparity.compare.measure.figures import Figures
from maxparity.diagnose import devices, uncertainty
from maxparity.diagnose.catalogue.causes.weights import weight_differences
from maxparity.diagnose.catalogue.search import audit_rows, search_catalogue
from maxparity.diagnose.faulty_run import FaultyRun
from maxparity.diagnose.op_diff.hypotheses import OpDiff
from maxparity.diagnose.op_diff.select_modules import select_modules
from maxparity.diagnose.rank import rank
from maxparity.diagnose.repairs.tasks import tasks_for, write_targets
from maxparity.diagnose.weights.audit import Audit
from maxparity.records.config_values import stated_numbers
from maxparity.records.diagnosis import AuditRow, Diagnosis, Examination
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.evidence.operations import ChangeMends


def from_the_dump(run: FaultyRun, figures: Figures) -> Diagnosis:
    """Run all searches that need nothing more of the candidate than its dump."""
    catalogued, audited, weights = _catalogue(run, figures)
    found = [
        *(_with_lines(hypothesis, run) for hypothesis in catalogued),
        *devices.missing_sums(run),
        *uncertainty.of_own_kernels(run, catalogued),
        *uncertainty.of_the_evaluator(run),
        *uncertainty.of_the_alignment(run),
    ]
    return Diagnosis(
        hypotheses=found,
        weights_audited=audited,
        weights=weights,
        skipped=run.skipped.gaps(),
    )


def request_for(run: FaultyRun, found: Sequence[Hypothesis], folder: Path) -> Examination:
    """Say what the candidate is to do for the conclusions that lack a cause or a line."""
    conclusions = rank(found)
    # A kernel of the port's own may crash on what a changed op gives it.
    tasks = tasks_for(conclusions, run) if run.is_traced and not run.kernels else []
    probes = {task.faults[0].tap: task.probe for task in tasks}
    request = Examination(
        folder=folder,
        repairs=tasks,
        numbers=sorted(set(stated_numbers(run.config).values())),
        modules=select_modules(conclusions, run, probes),
    )
    if tasks:
        write_targets(tasks, run.sides, run.replay, request.targets)
    return request


def from_the_tapes(
    run: FaultyRun, found: Sequence[Hypothesis], request: Examination
) -> list[Hypothesis]:
    """A change that mends a site leaves it open: the tapes say better what differs."""
    conclusions = rank([h for h in found if not isinstance(h.claim, ChangeMends)])
    return OpDiff(run, request.modules, request.tapes).search(conclusions)


def _catalogue(run: FaultyRun, figures: Figures) -> tuple[list[Hypothesis], int, list[AuditRow]]:
    """A fault is replayed in the evaluation that showed it. The first one's audit is reported."""
    probes: dict[str, set[str]] = defaultdict(set)
    for row in run.tokens.group_by(["tap", "probe"]).aggregate([]).to_pylist():
        probes[row["tap"]].add(row["probe"])
    found, audits = list[Hypothesis](), []
    for is_declared, evaluation in enumerate((run.evaluations.first, run.evaluations.declared)):
        faults = [fault for fault in run.comparison.faults if fault.is_declared == is_declared]
        if faults and evaluation:
            sides, replay, skipped = evaluation.sides, evaluation.replay, run.skipped
            audit = Audit(replay.runner, sides)
            differences = weight_differences(audit, skipped)
            found += search_catalogue(faults, probes, sides, replay, differences, figures, skipped)
            audits.append((len(audit.weights), audit_rows(audit, differences, faults, sides)))
    return found, *audits[0]


def _with_lines(hypothesis: Hypothesis, run: FaultyRun) -> Hypothesis:
    if not (run.lines and run.gaps):
        return hypothesis
    skipped = run.gaps.skipped(hypothesis.tap, hypothesis.sites[0])
    return hypothesis.model_copy(update={"lines": skipped or run.lines.of(hypothesis)})
