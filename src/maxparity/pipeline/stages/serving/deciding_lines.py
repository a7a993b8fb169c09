"""The last part of check_decoding: for each failure, the edit that mends it, and its proof."""

import math
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from maxparity.diagnose.edits.outcome import line_of
from maxparity.errors import StageError
from maxparity.pipeline.job import Job
from maxparity.pipeline.log import say
from maxparity.pipeline.searching import despite_crashes
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.diagnosis import Clues, EditSearch, Start
from maxparity.records.evidence.decoding import DecodingFailure
from maxparity.records.evidence.edits import Mend, NoEditFound, NoPatch
from maxparity.records.evidence.hypothesis import Basis, Doubt, Hypothesis, Line, Proof, Reason
from maxparity.serving.inputs import ServingInputs
from maxparity.serving.stepping import Stepping, open_traced

# The distance from the fault of a line that hands a wrong input on, and of the op that takes it.
HANDS_IT_ON, TAKES_IT = 0.5, 1.5


def with_deciding_lines(
    job: Job, workers: Workers, inputs: ServingInputs, stepped: Stepping
) -> Stepping:
    found, left = list[Hypothesis](), float(job.plan.search_seconds)
    for hypothesis in stepped.result.hypotheses:
        failure = hypothesis.claim
        if left > 0 and isinstance(failure, DecodingFailure) and failure.explains:
            say(
                job.stage,
                f"{failure.topic}: differs. Searching for an edit, for up to {left:.0f} s.",
            )
            case = inputs, stepped, failure
            folder = Path(tempfile.mkdtemp(dir=job.scratch))
            searched = despite_crashes(workers, partial(search_edits, *case), folder, left)
            left -= searched.seconds
            mend = None
            if searched.mends:
                with suppress(StageError):  # the failure stands without an edit
                    mend = workers.candidate.call(prove_edits, *case, searched.mends)
            if mend:
                hypothesis = _mended(hypothesis, failure, mend)
            else:
                seen = NoEditFound(trials=searched.trials, is_exhausted=searched.is_exhausted)
                hypothesis = hypothesis.model_copy(update={"observations": [seen]})
        found.append(hypothesis)
    return stepped.with_hypotheses(found)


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
    return Clues(starts=[Start(file=own.file, line=own.line, distance=TAKES_IT) for own in frames])


def _mended(hypothesis: Hypothesis, failure: DecodingFailure, mend: Mend) -> Hypothesis:
    lines, doubts = [line_of(mend, mend.no_patch)], []
    if failure.used_at:
        lines.append(Line(source=failure.used_at, basis=Basis.DIVERGES))
    if mend.rivals:
        doubts.append(Doubt(reason=Reason.RIVAL_LINE))
    if mend.no_patch == NoPatch.LOOSE_VALUE:
        doubts.append(Doubt(reason=Reason.OTHER_CHANGE))
    changes: dict[str, object] = {"lines": lines}
    if not hypothesis.proof:  # an input that was put right is a proof, whatever the edit is
        changes |= {"proof": Proof(excess=failure.miss.excess), "doubts": doubts}
    return hypothesis.model_copy(update=changes)
