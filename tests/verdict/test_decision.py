"""The verdict and both gates, on tables of evidence."""

from itertools import product

import pytest

from maxparity.records.coverage import Reach
from maxparity.verdict.decision import decision

ASPECTS = ["layers", "batches", "images", "compiled", "server"]


def rows(**states):
    """Each aspect has passed, unless it is given what its checks said."""
    said = dict.fromkeys(ASPECTS, "passed") | states
    return [Reach(aspect=a, state=s, detail=f"{s}.") for a in said for s in said[a].split()]


@pytest.mark.parametrize(
    ("states", "waived", "faults", "verdict", "check", "check_graph"),
    [
        ({}, [], [], "parity", True, True),
        ({"images": "unreached"}, [], [], "inconclusive", False, False),
        ({"images": ""}, [], [], "inconclusive", False, False),
        ({"batches": "passed unreached"}, [], [], "inconclusive", False, False),
        ({"images": "unreached"}, ["images"], [], "parity", True, True),
        ({"images": "unreached"}, ["batches"], [], "inconclusive", False, False),
        ({"compiled": "unreached", "server": ""}, [], [], "inconclusive", False, True),
        ({"server": ""}, ["server"], [], "parity", True, True),
        ({"server": "failed"}, [], ["harness"], "harness", False, False),
        ({"batches": "failed"}, ["batches"], ["decode_state"], "decode_state", False, False),
        ({"batches": "failed"}, [], [], "inconclusive", False, False),
        ({}, [], ["harness", "graph", "decode_state"], "graph", False, False),
        ({}, [], ["harness", "decode_state"], "decode_state", False, False),
        ({"layers": "failed"}, [], ["inconclusive"], "inconclusive", False, False),
    ],
)
def test_the_decision(states, waived, faults, verdict, check, check_graph):
    decided = decision(ASPECTS, waived, rows(**states), faults)
    assert (decided.verdict, decided.gates) == (
        verdict,
        {"check": check, "check_graph": check_graph},
    )


def test_a_gate_opens_only_if_each_of_its_rows_is_passed_or_waived():
    said = ("", "passed", "unreached", "failed", "passed unreached", "passed failed")
    for states, waived in product(product(said, repeat=3), ([], ["images"], ["server"])):
        given = dict(zip(["layers", "images", "server"], states, strict=True))
        decided = decision(ASPECTS, waived, rows(**given), [])
        assert [row.aspect for row in decided.coverage] == ASPECTS
        gaps = {row.aspect for row in decided.coverage if row.state not in ("passed", "waived")}
        assert gaps == {
            a for a, s in given.items() if "failed" in s or (s != "passed" and a not in waived)
        }
        assert decided.gates["check"] == (decided.verdict == "parity") == (not gaps)
        assert decided.gates["check_graph"] <= (gaps <= {"server"})


def test_a_part_of_a_model_may_pass_check_graph_and_never_check():
    decided = decision(ASPECTS, [], rows(), [], is_whole=False)
    assert (decided.verdict, decided.gates) == (
        "inconclusive",
        {"check": False, "check_graph": True},
    )


def test_a_row_tells_why_it_has_its_state():
    (_, batches, *_) = decision(ASPECTS, [], rows(batches="passed unreached"), []).coverage
    assert (batches.state, batches.detail) == ("unreached", "unreached.")
