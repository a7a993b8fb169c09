"""The proof and the ranking, on tables of hand-built hypotheses."""

import math

import pytest

from maxparity.diagnose.prove import prove
from maxparity.diagnose.rank import rank
from maxparity.records.evidence.catalogue import KnownMistake
from maxparity.records.evidence.edits import EditMends, NoPatch, ProvedEdit
from maxparity.records.evidence.hypothesis import (
    Basis,
    Claim,
    Doubt,
    Fact,
    Hypothesis,
    Line,
    Observation,
    Proof,
    Reason,
    Search,
)
from maxparity.records.evidence.operations import ChangeMends, Edit, OnOneDevice
from maxparity.records.verdict import Fitted, Source
from maxparity.report.words.findings import DOUBTS
from maxparity.report.words.registry import describe

DOUBTED = [Doubt(reason=Reason.WIDE_SPAN)]


class OnlyDiffers(Claim):
    cause: str = "unknown"

    @property
    def explains(self):
        return False


def line(number, basis, oddness=0, edit=None):
    source = Source(file="port.py", line=number)
    return Line(source=source, basis=basis, oddness=oddness, observations=[edit] if edit else [])


def at(tap, search, claim, *lines, **fields):
    fields = {"proof": Proof(), "sites": [tap]} | fields
    return Hypothesis(tap=tap, search=search, claim=claim, lines=list(lines), **fields)


def unknown(tap="a"):
    return at(tap, Search.CATALOGUE, OnlyDiffers(), line(1, Basis.CALL), proof=None)


def known(*lines, tap="a", cause="scale", is_fitted=False, **fields):
    fitted = [Fitted(name="scale", candidate=2, reference=1)] if is_fitted else []
    claim = KnownMistake(cause=cause, does=cause, fix="", fitted=fitted)
    return at(tap, Search.CATALOGUE, claim, *lines, **fields)


def diverges(number, *more, tap="a", basis=Basis.DIVERGES, **fields):
    return at(tap, Search.OP_DIFF, Claim(cause="operation"), line(number, basis), *more, **fields)


def mends(*numbers, tap="a", oddness=0, edit=None, **fields):
    lines = (line(number, Basis.MENDS, oddness, edit) for number in numbers)
    return at(tap, Search.REPAIRS, ChangeMends(), *lines, **fields)


def edited(number, tap="a", no_patch=None):
    edit = ProvedEdit(old="a", new="b", no_patch=no_patch)
    return at(tap, Search.EDITS, EditMends(), line(number, Basis.DECIDES, edit=edit))


def also(*lines, tap="a", **fields):
    return Hypothesis(tap=tap, lines=list(lines), **fields)


@pytest.mark.parametrize(
    ("proof", "reason"),
    [
        (Proof(excess=2.1, left=1, typical_left=0.6, reduction=4, is_held_out=True), None),
        (None, Reason.NO_PROOF),
        (Proof(is_held_out=False), Reason.NOT_HELD_OUT),
        (Proof(excess=2), Reason.NEAR_NOISE),
        (Proof(excess=math.nan), Reason.NEAR_NOISE),
        (Proof(left=1.01), Reason.ERROR_LEFT),
        (Proof(left=math.nan), Reason.ERROR_LEFT),
        (Proof(typical_left=0.7), Reason.ERROR_LEFT),
        (Proof(reduction=3.9), Reason.ERROR_LEFT),
    ],
)
def test_only_a_clear_error_that_goes_away_confirms(proof, reason):
    expected = ("suspected", [Doubt(reason=reason)]) if reason else ("confirmed", [])
    assert prove(Claim(cause="any"), proof, []) == expected


def test_no_proof_outweighs_a_doubt_or_explains_a_symptom():
    assert prove(Claim(cause="any"), Proof(), DOUBTED)[0] == "suspected"
    assert prove(OnlyDiffers(), Proof(), [])[0] == "unexplained"


# Hypotheses -> each conclusion's cause, status, sites and line
RANKINGS = {
    "alike faults are one": (
        [unknown("a"), unknown("b")],
        [("unknown", "unexplained", "ab", 1)],
    ),
    "two mistakes at one tap keep their own lines": (
        [known(line(2, Basis.HOLDS)), known(line(3, Basis.KIND), cause="mask")],
        [("scale", "confirmed", "a", 2), ("mask", "confirmed", "a", 3)],
    ),
    "a proof at one site confirms no other": (
        [known(line(2, Basis.KIND)), known(line(2, Basis.KIND), tap="b", doubts=DOUBTED)],
        [("scale", "confirmed", "a", 2), ("scale", "suspected", "b", 2)],
    ),
    "an explanation replaces a symptom, only where it holds": (
        [unknown("a"), unknown("b"), diverges(2, tap="b")],
        [("unknown", "unexplained", "a", 1), ("operation", "confirmed", "b", 2)],
    ),
    "a name beats an operation that is as sure": (
        [known(line(2, Basis.HOLDS)), diverges(3)],
        [("scale", "confirmed", "a", 2)],
    ),
    "what overrules a cause does not take its line": (
        [known(line(2, Basis.HOLDS)), diverges(3, overrules=True, doubts=DOUBTED)],
        [("operation", "suspected", "a", 3)],
    ),
    "a doubt about a tap holds for whatever wins there": (
        [unknown(), diverges(2), mends(2), also(doubts=DOUBTED)],
        [("operation", "suspected", "a", 2)],
    ),
    "a change gives a named cause its line": (
        [known(line(2, Basis.KIND)), also(line(3, Basis.MENDS), line(4, Basis.MENDS))],
        [("scale", "confirmed", "a", 3)],
    ),
    "an odd number does not move a proved cause": (
        [known(line(2, Basis.KIND)), also(line(3, Basis.MENDS, oddness=5))],
        [("scale", "confirmed", "a", 2)],
    ),
    "unless that was fitted too": (
        [known(line(2, Basis.KIND), is_fitted=True), also(line(3, Basis.MENDS, oddness=5))],
        [("scale", "confirmed", "a", 3)],
    ),
    "the line of an edit comes before any other": (
        [known(line(2, Basis.HOLDS)), edited(5)],
        [("scale", "confirmed", "a", 5)],
    ),
    "what one edit mends is one mistake": (
        [known(tap="a"), unknown("b"), edited(5), edited(5, tap="b")],
        [("scale", "confirmed", "ab", 5)],
    ),
    "but one switch may hide two": (
        [
            known(),
            known(tap="b", cause="mask"),
            *(edited(5, tap, NoPatch.ONE_BRANCH) for tap in "ab"),
        ],
        [("scale", "confirmed", "a", 5), ("mask", "confirmed", "b", 5)],
    ),
    "an edit that is proved beats a cause that is not": (
        [known(line(2, Basis.KIND), doubts=DOUBTED), edited(5)],
        [("operation", "confirmed", "a", 5)],
    ),
    "one change confirms what the tapes left open": (
        [unknown(), diverges(2, doubts=DOUBTED), mends(3)],
        [("operation", "confirmed", "a", 3)],
    ),
    "even if they proved a part of it": (
        [unknown(), diverges(2), diverges(4, doubts=DOUBTED), mends(3)],
        [("operation", "confirmed", "a", 3)],
    ),
    "two changes confirm neither": (
        [unknown(), mends(3, 4)],
        [("operation", "suspected", "a", 3)],
    ),
    "the tokens' values decide between two changes": (
        [unknown(), diverges(4), mends(3, 4)],
        [("operation", "confirmed", "a", 4)],
    ),
    "and cannot if they differ on neither line": (
        [unknown(), diverges(2), mends(3, 4)],
        [("operation", "suspected", "a", 3)],
    ),
    "a table's values choose a line, and prove none": (
        [unknown(), diverges(4, basis=Basis.FREQUENCIES), mends(3, 4)],
        [("operation", "suspected", "a", 4)],
    ),
    "nor do the tokens' values, where a table differs too": (
        [unknown(), diverges(3, line(4, Basis.FREQUENCIES)), mends(3, 4)],
        [("operation", "suspected", "a", 3)],
    ),
    "a table at no tap chooses between changes": (
        [unknown(), mends(3, 4), also(line(4, Basis.FREQUENCIES), tap="")],
        [("operation", "suspected", "a", 4)],
    ),
    "and is not shown by itself": (
        [unknown(), also(line(4, Basis.FREQUENCIES), tap="")],
        [("unknown", "unexplained", "a", 1)],
    ),
    "the change that mends most sites is shown": (
        [unknown("a"), unknown("b"), mends(3, 4), mends(4, tap="b")],
        [("operation", "suspected", "ab", 4)],
    ),
    "what one change mends is one mistake": (
        [unknown("a"), unknown("b"), diverges(2), mends(3), mends(3, tap="b")],
        [("operation", "confirmed", "ab", 3)],
    ),
    "other edits of one line are other mistakes": (
        [mends(3, edit=Edit(kind="drop")), mends(3, tap="b", edit=Edit(kind="operands"))],
        [("operation", "confirmed", "a", 3), ("operation", "confirmed", "b", 3)],
    ),
    "a weaker account of a confirmed operation is left out": (
        [diverges(2), diverges(2, doubts=DOUBTED)],
        [("operation", "confirmed", "a", 2)],
    ),
    "unless it is at another site": (
        [diverges(2), diverges(2, tap="b", doubts=DOUBTED)],
        [("operation", "confirmed", "a", 2), ("operation", "suspected", "b", 2)],
    ),
    "checks with no tap do not compete": (
        [known(line(2, Basis.CALL), tap=""), known(line(3, Basis.CALL), tap="")],
        [("scale", "confirmed", "", 2), ("scale", "confirmed", "", 3)],
    ),
    "an observation alone is no conclusion": ([also(observations=[OnOneDevice()])], []),
}


@pytest.mark.parametrize(("hypotheses", "expected"), RANKINGS.values(), ids=RANKINGS)
def test_the_ranking(hypotheses, expected):
    found = [
        (c.claim.cause, c.status, "".join(c.sites), c.lines[0].source.line)
        for c in rank(hypotheses)
    ]
    assert found == expected


def test_the_clearest_site_speaks():
    (conclusion,) = rank(
        [known(tap=tap, clearness=c) for tap, c in zip("abc", (1, 3, 2), strict=True)]
    )
    assert conclusion.speaker.tap == "b"


def test_a_hypothesis_is_read_back_as_it_was_stored():
    hypothesis = mends(3, observations=[OnOneDevice(site="a", differs=True)])
    assert Hypothesis.model_validate_json(hypothesis.model_dump_json()) == hypothesis


def test_all_evidence_has_words():
    own = [fact for fact in Fact.classes.values() if "records.evidence" in fact.__module__]
    leaves = [
        fact for fact in own if fact not in (Claim, Observation) and not fact.__subclasses__()
    ]
    assert [fact for fact in leaves if describe.dispatch(fact) is describe.dispatch(object)] == []
    assert DOUBTS.keys() == set(Reason)
