from itertools import product

import pytest

from maxparity.checks.result import CHECK_NAMES, PASSED, failed, fold, skipped, unsure

FAILURES = dict(
    zip(CHECK_NAMES, ["graph", "graph", "decode_state", "harness", "harness"], strict=True)
)
KINDS = {
    "passed": lambda name: PASSED,
    "failed": lambda name: failed(FAILURES[name], name, []),
    "skipped": skipped,
    "unsure": unsure,
    "needless": lambda name: skipped(name, is_needed=False),
}


@pytest.fixture(scope="module")
def outcomes():
    combinations = (
        dict(zip(CHECK_NAMES, kinds, strict=True)) for kinds in product(KINDS, repeat=5)
    )
    return [
        (kinds, *fold({name: KINDS[kind](name) for name, kind in kinds.items()}))
        for kinds in combinations
    ]


def test_parity_needs_the_running_model_its_decoding_and_every_needed_check(outcomes):
    for kinds, verdict, decisive in outcomes:
        ran = kinds["compiled_graph"] == kinds["decoding"] == "passed"
        assert (verdict == "parity") == (ran and set(kinds.values()) <= {"passed", "needless"})
        assert (decisive is None) == (verdict == "parity")


def test_the_failure_nearest_the_graph_names_the_verdict(outcomes):
    for kinds, verdict, decisive in outcomes:
        if failures := [name for name, kind in kinds.items() if kind == "failed"]:
            assert (verdict, decisive.reason) == (FAILURES[failures[0]], failures[0])
        else:
            assert verdict in ("parity", "inconclusive")


def test_a_check_that_could_not_decide_is_told_before_one_that_never_ran(outcomes):
    for kinds, _, decisive in outcomes:
        if "unsure" in kinds.values() and "failed" not in kinds.values():
            assert kinds[decisive.reason] == "unsure"
