"""The searches on the reference's side. Each adds hypotheses, and asks `rank` what is open."""

from collections.abc import Sequence
from pathlib import Path

from maxparity.compare.measure.figures import Figures
from maxparity.diagnose import devices, uncertainty
from maxparity.diagnose.catalogue.search import search_catalogue
from maxparity.diagnose.faulty_run import FaultyRun
from maxparity.diagnose.op_diff.hypotheses import OpDiff
from maxparity.diagnose.op_diff.select_modules import select_modules
from maxparity.diagnose.rank import rank
from maxparity.diagnose.reads.search import search_reads
from maxparity.diagnose.repairs.tasks import tasks_for
from maxparity.diagnose.targets import write_targets
from maxparity.records.config_values import stated_numbers
from maxparity.records.diagnosis import Diagnosis, Examination
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.evidence.operations import ChangeMends


def from_the_dump(run: FaultyRun, figures: Figures) -> Diagnosis:
    """Run all searches that need nothing more of the candidate than its dump."""
    diagnosis = search_catalogue(run, figures)
    found = [
        *(_with_lines(hypothesis, run) for hypothesis in diagnosis.hypotheses),
        *devices.missing_sums(run),
        *search_reads(run, diagnosis.hypotheses),
        *(run.lines.outside_the_port(run.exact_faults) if run.lines and run.candidate.port else ()),
        *uncertainty.of_own_kernels(run, diagnosis.hypotheses),
        *uncertainty.of_the_evaluator(run),
        *uncertainty.of_the_alignment(run),
    ]
    return diagnosis.model_copy(update={"hypotheses": found, "skipped": run.skipped.gaps()})


def examination_for(run: FaultyRun, found: Sequence[Hypothesis], folder: Path) -> Examination:
    """Say what the candidate is to do for the conclusions that lack a cause or a line."""
    conclusions = rank(found)
    # A kernel of the port's own may crash on what a changed op gives it.
    tasks = tasks_for(conclusions, run) if run.is_traced and not run.kernels else []
    probes = {task.faults[0].tap: task.probe for task in tasks}
    examination = Examination(
        folder=folder,
        repairs=tasks,
        numbers=sorted(set(stated_numbers(run.config).values())),
        modules=select_modules(conclusions, run, probes),
    )
    if tasks:
        write_targets({tap for task in tasks for tap in task.limits}, run, examination.targets)
    return examination


def from_the_tapes(
    run: FaultyRun, found: Sequence[Hypothesis], examination: Examination
) -> list[Hypothesis]:
    """A change that mends a site leaves it open: the tapes say better what differs."""
    conclusions = rank([h for h in found if not isinstance(h.claim, ChangeMends)])
    return OpDiff(run, examination.modules, examination.tapes).search(conclusions)


def _with_lines(hypothesis: Hypothesis, run: FaultyRun) -> Hypothesis:
    if not (run.lines and run.gaps):
        return hypothesis
    skipped = run.gaps.skipped(hypothesis.tap, hypothesis.sites[0])
    return hypothesis.model_copy(update={"lines": skipped or run.lines.of(hypothesis)})
