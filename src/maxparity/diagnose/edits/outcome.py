"""Says what an edit has mended, and whether it is fit to be a patch. These are pure functions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from maxparity.diagnose.edits.watching.scopes import ALIKE, likeness
from maxparity.records.diagnosis import EditSearch, EditTask
from maxparity.records.evidence.edits import EditMends, Mend, NoEditFound, NoPatch, ProvedEdit
from maxparity.records.evidence.hypothesis import (
    Basis,
    Doubt,
    Hypothesis,
    Line,
    Proof,
    Reason,
    Search,
)
from maxparity.records.evidence.operations import LineNote, OnTheLine
from maxparity.records.results import FAULTY, Local

_SOUND = ("ok", "equivalent")
_UNTESTED = (NoPatch.ONE_BRANCH, NoPatch.SAME_VALUE, NoPatch.BY_CHANCE)


class Outcome(NamedTuple):
    mend: Mend
    mended: list[str]  # taps
    keys: list[str]  # that were moved
    no_patch: NoPatch | None

    @property
    def has_failed_a_test(self) -> bool:
        return self.no_patch in (NoPatch.KEY_MOVED, NoPatch.SOME_SITES)


def outcome_of(
    mend: Mend,
    task: EditTask,
    before: Mapping[str, Local],
    after: Sequence[Local],
    keys: list[str],
    with_keys_moved: Sequence[Local],
) -> Outcome | None:
    """Return None unless it mends the task's first tap, and spoils none that was sound."""
    # A tap may go with the fault, as where a factor of 1 makes two values one.
    spoilt = _not_sound(after)
    mended = [tap for tap, own in before.items() if own.state in FAULTY and tap not in spoilt]
    if not after or task.taps[0] in spoilt or not spoilt <= _not_sound(list(before.values())):
        return None
    no_patch = mend.no_patch
    if spoilt.intersection(task.taps):
        no_patch = NoPatch.SOME_SITES
    elif keys and not (with_keys_moved and _not_sound(with_keys_moved) <= spoilt):
        no_patch = no_patch if no_patch == NoPatch.STATED else NoPatch.KEY_MOVED
    elif no_patch in _UNTESTED and _reads_one(keys, mend):
        no_patch = None if mend.diff else NoPatch.NOT_THE_PORTS
    return Outcome(mend, mended, keys, no_patch)


def _not_sound(taps: Sequence[Local]) -> set[str]:
    return {own.tap for own in taps if own.state not in _SOUND}


def _reads_one(keys: list[str], mend: Mend) -> bool:
    """It has then been tested with a second value, and a condition with its other branch."""
    return any(
        likeness(key.rpartition(".")[2], name) >= ALIKE for key in keys for name in mend.names
    )


def line_of(mend: Mend, no_patch: NoPatch | None, keys: Sequence[str] = ()) -> Line:
    seen = ProvedEdit(
        old=mend.old,
        new=mend.new,
        patch=None if no_patch else mend.diff,
        no_patch=no_patch,
        keys=list(keys),
        rivals=mend.rivals,
    )
    return Line(source=mend.source, basis=Basis.DECIDES, observations=[seen])


def doubts_of(mend: Mend, no_patch: NoPatch | None) -> list[Doubt]:
    doubts = [Doubt(reason=Reason.RIVAL_LINE)] if mend.rivals else []
    if no_patch in (NoPatch.SOME_SITES, NoPatch.LOOSE_VALUE, NoPatch.KEY_MOVED, NoPatch.BY_CHANCE):
        doubts.append(Doubt(reason=Reason.OTHER_CHANGE))
    return doubts


def with_no_edit(hypothesis: Hypothesis, searched: EditSearch) -> Hypothesis:
    """A line that runs for nothing shows where a step is missing, better than its input does."""
    seen = NoEditFound(trials=searched.trials, is_exhausted=searched.is_exhausted)
    lines = hypothesis.lines
    if searched.loose_end:
        is_stub = searched.loose_end.text.partition("#")[0].strip() == "pass"
        note = OnTheLine(note=LineNote.STUB if is_stub else LineNote.UNUSED)
        lines = [Line(source=searched.loose_end, basis=Basis.UNUSED, observations=[note])]
    return hypothesis.model_copy(update={"observations": [seen], "lines": lines})


def hypotheses_of(
    outcome: Outcome, task: EditTask, before: Mapping[str, Local]
) -> list[Hypothesis]:
    return [
        Hypothesis(
            tap=tap,
            sites=[before[tap].site],
            search=Search.EDITS,
            claim=EditMends(),
            proof=Proof(excess=task.excess),
            doubts=doubts_of(outcome.mend, outcome.no_patch),
            lines=[line_of(outcome.mend, outcome.no_patch, outcome.keys)],
        )
        for tap in outcome.mended
    ]
