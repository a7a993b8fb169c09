"""The last part of check_decoding: for each failure, the edit that mends it, and its proof."""

import math
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from maxparity.diagnose.edits.outcome import doubts_of, line_of, with_no_edit
from maxparity.errors import StageError
from maxparity.pipeline.job import Job
from maxparity.pipeline.searching import announce, despite_crashes
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.diagnosis import Clues, EditSearch, Start
from maxparity.records.evidence.decoding import DecodingFailure
from maxparity.records.evidence.edits import Mend
from maxparity.records.evidence.hypothesis import Basis, Hypothesis, Line, Proof
from maxparity.serving.inputs import ServingInputs
from maxparity.serving.stepping import Stepping, open_traced

# The distance from the fault of a line that hands a wrong input on, and of the op that takes it.
HANDS_IT_ON, TAKES_IT = 0.5, 1.5


def with_deciding_lines(
    job: Job, workers: Workers, inputs: ServingInputs, stepped: Stepping
) -> Stepping:
    found, left = list[Hypothesis](), float(job.plan.search_seconds)
    told: set[tuple[str, ...]] = set()  # the report has one finding for a cause at a site
    for hypothesis in stepped.result.hypotheses:
        failure = hypothesis.claim
        if isinstance(failure, DecodingFailure) and failure.repeats and left > 0:
            if (place := (failure.cause, *failure.sites)) not in told:
                mend, searched = _decide(job, workers, (inputs, stepped, failure), left)
                left -= searched.seconds
                hypothesis = (
                    _mended(hypothesis, failure, mend)
                    if mend
                    else with_no_edit(hypothesis, searched)
                )
            told.add(place)
        found.append(hypothesis)
    return stepped.with_hypotheses(found)


def _decide(
    job: Job,
    workers: Workers,
    case: tuple[ServingInputs, Stepping, DecodingFailure],
    seconds: float,
) -> tuple[Mend | None, EditSearch]:
    announce(job, case[2].topic, seconds)
    folder = Path(tempfile.mkdtemp(dir=job.scratch))
    searched = despite_crashes(workers, partial(search_edits, *case), folder, seconds)
    if searched.mends:
        with suppress(StageError):  # the failure stands without an edit
            return workers.candidate.call(prove_edits, *case, searched.mends), searched
    return None, searched


def search_edits(
    inputs: ServingInputs, stepped: Stepping, failure: DecodingFailure, folder: Path, seconds: float
) -> EditSearch:
    from maxparity.diagnose.edits.search import search
    from maxparity.serving.replays import Replays

    replays, clues = Replays(inputs, stepped, failure), _clues(failure)
    load, port = partial(open_traced, inputs, stepped.is_exact), inputs.plan.candidate.port
    return search(load, replays.shortest, replays.failed_conditions, clues, port, folder, seconds)


def prove_edits(
    inputs: ServingInputs, stepped: Stepping, failure: DecodingFailure, mends: list[Mend]
) -> Mend | None:
    """Of the edits that mend the failure and spoil nothing, take the first that fails the least."""
    from maxparity.candidate.traced.editing import Editor
    from maxparity.diagnose.edits.trials import Trials
    from maxparity.serving.replays import Replays

    load = partial(open_traced, inputs, stepped.is_exact)
    trials = Trials(load, Editor(inputs.plan.candidate.port), inputs.scratch)
    trials.unedited(lambda _: 0)
    replays, best, fewest = Replays(inputs, stepped, failure), None, math.inf
    for mend in mends:
        if (left := trials.run(mend.edit, replays.failures_left)) < fewest:
            best, fewest = mend, left
        if not fewest:
            break
    return best


def _clues(failure: DecodingFailure) -> Clues:
    made = [
        Start(file=line.file, line=line.line, distance=HANDS_IT_ON if at else 0)
        for wrong in failure.wrong_inputs or []
        for at, line in enumerate(wrong.lines)
    ]
    if made:
        return Clues(starts=made, are_proved=True)
    frames = failure.used_at.stack if failure.used_at else []
    starts = [Start(file=own.file, line=own.line, distance=TAKES_IT) for own in frames]
    # If every layer is right on a whole prompt, what is left is the way to its last logits.
    names = ["last_token", "next_token_logits"] if failure.verdict == "graph" else []
    return Clues(starts=starts, causes=names, batch_code=TAKES_IT)


def _mended(hypothesis: Hypothesis, failure: DecodingFailure, mend: Mend) -> Hypothesis:
    lines = [line_of(mend, mend.no_patch)]
    if failure.used_at:
        lines.append(Line(source=failure.used_at, basis=Basis.DIVERGES))
    changes: dict[str, object] = {
        "lines": lines,
        "claim": failure.model_copy(update={"is_mended": True}),
    }
    if not hypothesis.proof:  # an input that was put right is a proof, whatever the edit is
        proof = Proof(excess=failure.miss.excess)
        changes |= {"proof": proof, "doubts": doubts_of(mend, mend.no_patch)}
    return hypothesis.model_copy(update=changes)
