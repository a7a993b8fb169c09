"""The last part of bisect: for each fault, the edit that mends it, and that edit's proof."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from maxparity.candidate.options import DUMPED
from maxparity.diagnose import budget
from maxparity.diagnose.edits.outcome import Outcome, hypotheses_of, outcome_of, with_no_edit
from maxparity.errors import InputError, StageError
from maxparity.miniature.first_layers import first_layers, shards_of
from maxparity.pipeline.job import Job
from maxparity.pipeline.proving import judge_edit
from maxparity.pipeline.searching import announce, despite_crashes
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.diagnosis import EditSearch, EditTask
from maxparity.records.evidence.edits import TextEdit
from maxparity.records.evidence.hypothesis import Doubt, Hypothesis, Reason
from maxparity.records.plan import ModelFiles
from maxparity.records.results import Local
from maxparity.records.sites import name_sites
from maxparity.store.checkpoints.models import wanted_files
from maxparity.store.dumps.tensors import Dump
from maxparity.store.layout import LOCAL
from maxparity.store.tables import read_records


def find_deciding_lines(
    job: Job, workers: Workers, tasks: Sequence[EditTask], targets: Path
) -> list[Hypothesis]:
    before = {own.tap: own for own in read_records(job.inputs["comparison"] / LOCAL, Local)}
    found, left = list[Hypothesis](), float(job.plan.search_seconds)
    for task in tasks:
        if left <= 0 or any(own.tap == task.taps[0] and own.claim for own in found):
            continue
        announce(job, name_sites([before[tap].site for tap in task.taps]), left)
        outcome, searched = _decide(job, workers, task, targets, before, left)
        left -= searched.seconds
        if outcome:
            found += hypotheses_of(outcome, task, before)
        else:
            doubts = [Doubt(reason=Reason.EARLIER_REQUESTS)] * searched.needs_earlier_requests
            found += [with_no_edit(Hypothesis(tap=t, doubts=doubts), searched) for t in task.taps]
    return found


def _decide(
    job: Job,
    workers: Workers,
    task: EditTask,
    targets: Path,
    before: dict[str, Local],
    seconds: float,
) -> tuple[Outcome | None, EditSearch]:
    """Take the first edit that its proof finds no fault with, or else the first that mends."""
    folder = Path(tempfile.mkdtemp(dir=job.scratch))
    outcomes, refused, spent = list[Outcome](), list[TextEdit](), 0.0
    while True:
        clues = task.clues.model_copy(update={"refused": refused})
        search = partial(search_edits, job, task.model_copy(update={"clues": clues}), targets)
        searched = despite_crashes(workers, search, folder, seconds - spent)
        searched = searched.model_copy(update={"seconds": (spent := spent + searched.seconds)})
        for mend in searched.mends[: budget.PROOFS - len(refused)]:
            with suppress(StageError, InputError):
                judged = judge_edit(job, workers, mend, task)
                if outcome := outcome_of(mend, task, before, *judged):
                    if not outcome.has_failed_a_test:
                        return outcome, searched
                    outcomes.append(outcome)
            refused.append(mend.edit)
        if not searched.mends or len(refused) >= budget.PROOFS or spent >= seconds:
            return next(iter(outcomes), None), searched


def search_edits(
    job: Job, task: EditTask, targets: Path, folder: Path, seconds: float
) -> EditSearch:
    from maxparity.candidate.traced.runner import load_traced
    from maxparity.diagnose.edits.at_a_tap import tap_error
    from maxparity.diagnose.edits.search import search

    candidate, probes, expected = job.plan.candidate, job.probes, Dump(targets)
    clearest = [probe for probe in probes if probe.name == task.probe]
    quick, thorough = (partial(tap_error, task, own, expected) for own in (clearest, probes))
    load = partial(load_traced, candidate, DUMPED, job.widened, is_verified=True)
    shorter = None
    if model := _cut(task.layers, candidate.model, folder):
        cut = candidate.model_copy(update={"model": model})
        shorter = partial(load_traced, cut, DUMPED, folder / "float32", is_verified=True)
    return search(load, quick, thorough, task.clues, candidate.port, folder, seconds, shorter)


def _cut(count: int, model: ModelFiles, folder: Path) -> ModelFiles | None:
    """Keep the first layers, so that a trial costs the same however deep the model is."""
    if count >= model.sizes.layers:
        return None
    shards = shards_of(model.path, count, model.sizes.layers)
    path = first_layers(model.path, shards, count, folder, None)
    return model.model_copy(update={"path": path, "files": dict.fromkeys(wanted_files(path), "")})
