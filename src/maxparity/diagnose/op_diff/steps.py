"""Lists all that one side does in a sublayer, with its place relative to a parting."""

from collections.abc import Collection, Iterable, Sequence

from maxparity.diagnose.op_diff.actions import Action, actions
from maxparity.records.computations import Computation, Step
from maxparity.records.tape import Operation
from maxparity.reference.replay.tape import INPUT


def computation(
    operations: Sequence[Operation],
    stretch: Sequence[Operation],
    ends: Iterable[int],
    differing: Collection[Action],
) -> Computation:
    """`ends` are the operations that give the stretch's result, and `differing` what it tells."""
    ends = set(ends)
    reached = set(ends)
    for at, operation in enumerate(operations):
        reached |= {at} if reached.intersection(operation.parents) else set()
    within = {INPUT, *(operation.place for operation in stretch)}
    outside = [
        (at in reached - ends, op) for at, op in enumerate(operations) if op.place not in within
    ]
    before, after = (
        [_step(a) for a in actions([op for late, op in outside if late == is_after], True)]
        for is_after in (False, True)
    )
    marked = [_step(action, differs=True) for action in differing]
    whole = [_step(action, differs=True) for action in actions(stretch, is_coarse=True)]
    if all(step in whole for step in marked):  # else the difference lies inside a routine
        marked = [step.model_copy(update={"differs": step in marked}) for step in whole]
    return Computation(before=before, parting=marked, after=after)


def _step(action: Action, differs: bool = False) -> Step:
    file, line = (action.source.file, action.source.line) if action.source else ("", 0)
    return Step(action=str(action), file=file, line=line, differs=differs)
