"""The loop, on a port of one file whose faults follow from its text."""

from pathlib import Path

import pytest

from maxparity.errors import InputError
from maxparity.fix.loop import Checked, Outcome, patch_until_passed
from maxparity.fix.words import render_fix
from maxparity.records.verdict import Finding, Verdict
from maxparity.store.diffs import unified_diff


def checker(rules):
    """A rule gives a text of the port its faulty site, and what its patch makes of that text."""

    def check(files):
        source = files["m.py"]
        if b"raise" in source:
            raise InputError("The port does not import.")
        findings = [
            Finding(
                sites=[site],
                cause="operation",
                status="confirmed",
                detail="",
                fix="",
                patch=new and unified_diff("m.py", source, source.replace(old, new)),
            )
            for old, (site, new) in rules.items()
            if old in source
        ]
        state = "skipped" if b"untraced" in source else "failed" if findings else "passed"
        verdict = Verdict(
            verdict="graph" if findings else "inconclusive",
            summary="",
            checked={"traced_graph": state},
            gates={"check_graph": state == "passed"},
            findings=findings,
        )
        return Checked(files, verdict, [finding.patch for finding in findings])

    return check


def fixed(source, rules, rounds=8):
    check = checker(rules)
    return patch_until_passed(check({"m.py": source}), check, rounds)


A, MENDS_A = b"a = 1\n", {b"a = 1": ("mlp", b"a = 0")}
BOTH = A + b"b = 1\n"
LOOPS = {
    "nothing is wrong": (b"a = 0\n", MENDS_A, Outcome.PASSED, b"a = 0\n", 0),
    "two faults": (
        BOTH, MENDS_A | {b"b = 1": ("norm", b"b = 0")}, Outcome.PASSED, b"a = 0\nb = 0\n", 2
    ),
    "one fault hides another": (
        A, MENDS_A | {b"a = 0": ("norm", b"a = 5")}, Outcome.PASSED, b"a = 5\n", 2
    ),
    "two faults of one site": (
        A, MENDS_A | {b"a = 0": ("mlp", b"a = 5")}, Outcome.PASSED, b"a = 5\n", 2
    ),
    "two patches of one line": (
        b"a = 1; b = 1", MENDS_A | {b"b = 1": ("norm", b"b = 0")}, Outcome.PASSED,
        b"a = 0; b = 0", 2,
    ),
    "one has no patch": (
        BOTH, MENDS_A | {b"b = 1": ("norm", None)}, Outcome.NO_PATCH, b"a = 0\nb = 1\n", 1
    ),
    "a patch mends nothing": (A, MENDS_A | {b"a = 0": ("mlp", None)}, Outcome.NO_PROGRESS, A, 0),
    "patches undo each other": (
        A, MENDS_A | {b"a = 0": ("mlp", b"a = 1")}, Outcome.NO_PROGRESS, A, 0
    ),
    "a patch only hides its fault": (
        A, {b"a = 1": ("mlp", b"untraced")}, Outcome.NO_PROGRESS, A, 0
    ),
    "a later patch breaks the port": (
        A, MENDS_A | {b"a = 0": ("norm", b"raise")}, Outcome.CHECK_FAILED, b"a = 0\n", 1
    ),
}  # fmt: skip


@pytest.mark.parametrize(
    ("source", "rules", "outcome", "left", "applied"), LOOPS.values(), ids=LOOPS
)
def test_only_patches_that_helped_are_kept(source, rules, outcome, left, applied):
    fix = fixed(source, rules)
    assert (fix.outcome, fix.files["m.py"], len(fix.applied)) == (outcome, left, applied)
    assert fix.verdict == checker(rules)(fix.files).verdict
    assert fix.passes == (outcome == Outcome.PASSED)
    last_line = render_fix(fix, Path("my_port"), Path("results")).splitlines()[-1]
    assert ("passes check_graph" in last_line, "Stuck" in last_line) == (fix.passes, not fix.passes)


@pytest.mark.parametrize(("rounds", "outcome"), [(2, Outcome.OUT_OF_ROUNDS), (3, Outcome.PASSED)])
def test_it_checks_no_more_copies_than_it_has_rounds(rounds, outcome):
    rules = {b"a = %d" % n: (f"layers.{n}", b"a = %d" % (n + 1)) for n in (1, 2, 3)}
    fix = fixed(A, rules, rounds)
    assert (fix.outcome, fix.files["m.py"]) == (outcome, b"a = %d\n" % (rounds + 1))


def test_the_terminal_says_what_was_patched_and_what_is_left():
    fix = fixed(BOTH, MENDS_A | {b"b = 1": ("norm", None)})
    patched, left = render_fix(fix, Path("my port.py"), Path("results")).split("This is left.")
    assert "patched mlp: operation" in patched
    assert "    -a = 1\n    +a = 0\n" in patched
    assert "norm: operation" in left
    assert "patch -p1 -d . < results/fix.patch" in left
    assert "'my port.py' is unchanged" in left
