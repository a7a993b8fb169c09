"""Finds the reference's line that a cause concerns: the first whose result the cause changes."""

from collections.abc import Sequence

from maxparity.diagnose.catalogue.mistake import Guess
from maxparity.diagnose.catalogue.module_replay import ModuleReplay
from maxparity.diagnose.op_diff.actions import actions
from maxparity.diagnose.op_diff.pair import Goal, Pair
from maxparity.diagnose.op_diff.rerun import Rerun
from maxparity.records.verdict import Source
from maxparity.reference.replay.tape import Locate

TOLERANCE = 1e-6


def reference_line(
    replay: ModuleReplay,
    others: Sequence[Guess],
    guess: Guess,
    locate: Locate,
) -> Source | None:
    """`others` are the guesses that explain the module together with this one."""
    failing = zip(replay.samples, replay.by_sample(replay.judge(others).failing), strict=True)
    sample = min(failing, key=lambda pair: (not pair[1].any(), len(pair[0].target)))[0]
    plain, altered = (Rerun(*replay.as_function(g, sample), locate) for g in ([], [guess]))
    altered.tape.ends["in"] = altered.output.reshape(sample.tokens, -1)
    pair = Pair(plain, altered.tape, Goal(None, lambda _: 0), TOLERANCE)
    places = pair.unmatched_behind(plain.last) or plain.parents(plain.last)
    operations = [plain.tape.operations[plain.places[place][0]] for place in places]
    # Inside a norm the very operation tells more than the norm's call does.
    is_coarse = any(operation.routine == "rope" for operation in operations[:1])
    return next((a.source for a in actions(operations, is_coarse) if a.source), None)
