"""The verdict, the checks, coverage and both gates, on tables of rows."""

from dataclasses import replace
from itertools import product

import pytest

from maxparity.records.evidence.checks import CheckFault
from maxparity.records.evidence.coverage import Gap, Reach, Reported
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.verdict.decide import Scope, decide

SCOPE = Scope(
    aspects=["layers", "batches", "images", "compiled", "server"],
    checks={"traced_graph": "layers", "compiled_graph": "compiled", "server": "server"},
)
CHECK_OF = {aspect: check for check, aspect in SCOPE.checks.items()}


def row(aspect, state, **more):
    more = {"check": CHECK_OF.get(aspect), "why": Gap.QUOTED.of(text=state)} | more
    return Reach(aspect=aspect, state=state, **more)


def rows(**states):
    """Each aspect has passed, unless it is given what its checks said."""
    said = dict.fromkeys(SCOPE.aspects, "passed") | states
    return [row(aspect, state) for aspect in said for state in said[aspect].split()]


@pytest.mark.parametrize(
    ("states", "waived", "asked", "verdict", "check", "check_graph"),
    [
        ({}, [], [], "parity", True, True),
        ({"images": "unreached"}, [], [], "inconclusive", False, False),
        ({"images": ""}, [], [], "inconclusive", False, False),
        ({"batches": "passed unreached"}, [], [], "inconclusive", False, False),
        ({"images": "unreached"}, ["images"], [], "parity", True, True),
        ({"images": "unreached"}, ["batches"], [], "inconclusive", False, False),
        ({"compiled": "unreached", "server": ""}, [], [], "inconclusive", False, True),
        ({"server": ""}, ["server"], [], "parity", True, True),
        ({"server": "failed"}, [], [], "harness", False, False),
        ({"server": "failed", "layers": "failed"}, [], [], "graph", False, False),
        ({"batches": "failed"}, ["batches"], ["decode_state"], "decode_state", False, False),
        ({"batches": "failed"}, [], [], "inconclusive", False, False),
        ({}, [], ["harness", "graph", "decode_state"], "graph", False, False),
        ({}, [], ["harness", "decode_state"], "decode_state", False, False),
        ({"layers": "failed"}, [], ["inconclusive"], "inconclusive", False, False),
    ],
)
def test_the_decision(states, waived, asked, verdict, check, check_graph):
    failures = [row(None, "failed", verdict=name) for name in asked]
    decided = decide(replace(SCOPE, waived=waived), rows(**states) + failures)
    assert (decided.verdict, decided.gates) == (
        verdict,
        {"check": check, "check_graph": check_graph},
    )


def test_a_gate_opens_only_if_each_of_its_rows_is_passed_or_waived():
    said = ("", "passed", "unreached", "failed", "passed unreached", "passed failed")
    for states, waived in product(product(said, repeat=3), ([], ["images"], ["server"])):
        given = dict(zip(["layers", "images", "server"], states, strict=True))
        decided = decide(replace(SCOPE, waived=waived), rows(**given))
        assert list(decided.coverage) == SCOPE.aspects
        gaps = {a for a, own in decided.coverage.items() if own.state not in ("passed", "waived")}
        assert gaps == {
            a for a, s in given.items() if "failed" in s or (s != "passed" and a not in waived)
        }
        assert decided.gates["check"] == (decided.verdict == "parity") == (not gaps)
        assert decided.gates["check_graph"] <= (gaps <= {"server"})


def test_a_part_of_a_model_may_pass_check_graph_and_never_check():
    decided = decide(replace(SCOPE, is_whole=False), rows())
    assert (decided.verdict, decided.gates) == (
        "inconclusive",
        {"check": False, "check_graph": True},
    )


def test_a_row_tells_why_it_has_its_state():
    waiting = row("batches", "unreached", why=Gap.AFTER_A_FAULT.of())
    batches = decide(SCOPE, [waiting, *rows(batches="passed unreached")]).coverage["batches"]
    assert (batches.state, batches.reasons) == ("unreached", [Gap.QUOTED.of(text="unreached")])


def test_a_silent_check_blocks_the_pass_though_its_aspect_has_passed():
    decided = decide(SCOPE, [*rows(compiled=""), row("compiled", "passed", check=None)])
    assert (decided.verdict, decided.checks["compiled_graph"].state) == (
        "inconclusive",
        "unreached",
    )


def test_a_check_that_does_not_apply_costs_no_coverage():
    skipped = row(None, "unreached", check="traced_graph")
    decided = decide(SCOPE, [*rows(layers=""), skipped, row("layers", "passed", check=None)])
    assert (decided.verdict, decided.checks["traced_graph"].state) == ("parity", "unreached")


@pytest.mark.parametrize(
    ("layers", "uncompiled", "awaited"),
    [
        ("failed", None, "fix"),
        ("unreached", None, "fix"),
        ("passed", None, None),
        ("passed", Gap.TOLD_NOT_TO_COMPILE.of(), "compile"),
    ],
)
def test_what_a_silent_aspect_waits_for(layers, uncompiled, awaited):
    decided = decide(replace(SCOPE, uncompiled=uncompiled), rows(layers=layers, compiled=""))
    assert decided.coverage["compiled"].waits_for == awaited


def test_a_fault_that_two_checks_find_is_told_once_and_the_gravest_first():
    def differs(tap):
        return Reported(cause="unknown", what=CheckFault.UNREPEATABLE.of(tap=tap))

    def at(*sites):
        return [Hypothesis(tap=site, sites=[site], claim=differs(site)) for site in sites]

    table = [
        row("server", "failed", hypotheses=[Hypothesis(claim=differs("a"))]),
        row("layers", "failed", hypotheses=at("a")),
        row("compiled", "failed", hypotheses=at("a", "b")),
    ]
    decided = decide(SCOPE, table)
    assert [found.sites for found in decided.decisive] == [["a"]]
    assert [found.sites for found in decided.others] == [[], ["b"]]
