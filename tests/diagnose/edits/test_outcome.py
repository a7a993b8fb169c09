"""Which edits that pass their trial become a patch."""

from types import SimpleNamespace

import pytest

from maxparity.diagnose.edits.outcome import outcome_of
from maxparity.records.evidence.edits import NoPatch
from maxparity.records.results import Local

STATES = {"o": "ok", "f": "fault", "h": "hidden"}
REFUSED = "refused"


def taps(states):
    return [Local(tap=str(n), site="", glue=False, state=STATES[s]) for n, s in enumerate(states)]


@pytest.mark.parametrize(
    ("before", "after", "moved", "given", "expected"),
    [
        ("ffo", "ooo", None, None, None),
        ("fff", "oof", None, None, None),  # another fault stays
        ("ffh", "oof", None, None, None),  # and one comes to light
        ("ffo", "oof", None, None, REFUSED),  # it spoils a sound site
        ("ffo", "foo", None, None, REFUSED),
        ("ffo", "", None, None, REFUSED),  # it does not run
        ("ffo", "ofo", None, None, NoPatch.SOME_SITES),
        ("ffo", "ooo", "ooo", None, None),
        ("ffo", "ooo", "ffo", None, NoPatch.KEY_MOVED),
        ("ffo", "ooo", "oof", None, NoPatch.KEY_MOVED),
        ("ffo", "ooo", "", None, NoPatch.KEY_MOVED),
        ("ffo", "ooo", None, NoPatch.ONE_BRANCH, NoPatch.ONE_BRANCH),
        ("ffo", "ooo", "ooo", NoPatch.ONE_BRANCH, None),  # the moved key runs the other branch
    ],
)
def test_outcome(before, after, moved, given, expected):
    mend = SimpleNamespace(no_patch=given, names=["is_tied"], diff="a diff")
    found = outcome_of(
        mend,
        SimpleNamespace(taps=["0", "1"]),
        {own.tap: own for own in taps(before)},
        taps(after),
        [] if moved is None else ["is_tied"],
        taps(moved or ""),
    )
    assert (found.no_patch if found else REFUSED) == expected
