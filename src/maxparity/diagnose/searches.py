"""The searches on the reference's side. Each adds hypotheses, and asks `rank` what is open."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from maxparity.compare.measure.figures import Figures
from maxparity.diagnose import devices, uncertainty
from maxparity.diagnose.case import Case
from maxparity.diagnose.catalogue.causes.weights import weight_differences
from maxparity.diagnose.catalogue.search import audit_rows, search_catalogue
from maxparity.diagnose.op_diff.hypotheses import OpDiff
from maxparity.diagnose.op_diff.select_modules import select_modules
from maxparity.diagnose.rank import rank
from maxparity.diagnose.repairs.tasks import tasks_for, write_targets
from maxparity.diagnose.weights.audit import Audit
from maxparity.records.config_values import stated_numbers
from maxparity.records.diagnosis import AuditRow, Diagnosis, Request
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.evidence.operations import ChangeMends


def from_the_dump(case: Case, figures: Figures) -> Diagnosis:
    """Run all searches that need nothing more of the candidate than its dump."""
    catalogued, audited, weights = _catalogue(case, figures)
    found = [
        *(_with_lines(hypothesis, case) for hypothesis in catalogued),
        *devices.missing_sums(case),
        *uncertainty.of_own_kernels(case, catalogued),
        *uncertainty.of_the_evaluator(case),
        *uncertainty.of_the_alignment(case),
    ]
    return Diagnosis(
        hypotheses=found,
        weights_audited=audited,
        weights=weights,
        skipped=case.skipped.gaps(),
    )


def request_for(case: Case, found: Sequence[Hypothesis], folder: Path) -> Request:
    """Say what the candidate is to do for the conclusions that lack a cause or a line."""
    conclusions = rank(found)
    # A kernel of the port's own may crash on what a changed op gives it.
    tasks = tasks_for(conclusions, case) if case.is_traced and not case.kernels else []
    probes = {task.faults[0].tap: task.probe for task in tasks}
    request = Request(
        folder=folder,
        repairs=tasks,
        numbers=sorted(set(stated_numbers(case.config).values())),
        modules=select_modules(conclusions, case, probes),
    )
    if tasks:
        write_targets(tasks, case.sides, case.replay, request.targets)
    return request


def from_the_tapes(case: Case, found: Sequence[Hypothesis], request: Request) -> list[Hypothesis]:
    """A change that mends a site leaves it open: the tapes say better what differs."""
    conclusions = rank([h for h in found if not isinstance(h.claim, ChangeMends)])
    return OpDiff(case, request.modules, request.tapes).search(conclusions)


def _catalogue(case: Case, figures: Figures) -> tuple[list[Hypothesis], int, list[AuditRow]]:
    """A fault is replayed in the evaluation that showed it. The first one's audit is reported."""
    probes: dict[str, set[str]] = defaultdict(set)
    for row in case.tokens.group_by(["tap", "probe"]).aggregate([]).to_pylist():
        probes[row["tap"]].add(row["probe"])
    found, audits = list[Hypothesis](), []
    for is_declared, evaluation in enumerate((case.evaluations.first, case.evaluations.declared)):
        faults = [fault for fault in case.comparison.faults if fault.is_declared == is_declared]
        if faults and evaluation:
            sides, replay, skipped = evaluation.sides, evaluation.replay, case.skipped
            audit = Audit(replay.runner, sides)
            differences = weight_differences(audit, skipped)
            found += search_catalogue(faults, probes, sides, replay, differences, figures, skipped)
            audits.append((len(audit.weights), audit_rows(audit, differences, faults, sides)))
    return found, *audits[0]


def _with_lines(hypothesis: Hypothesis, case: Case) -> Hypothesis:
    if not (case.lines and case.gaps):
        return hypothesis
    skipped = case.gaps.skipped(hypothesis.tap, hypothesis.sites[0])
    return hypothesis.model_copy(update={"lines": skipped or case.lines.of(hypothesis)})
