"""From the catalogue's measurements to a finding, on tables of errors."""

import numpy as np
import pytest

from maxparity.diagnose.catalogue.token_errors import TokenErrors, measured_hypothesis
from maxparity.diagnose.rank import rank
from maxparity.records.evidence.catalogue import KnownMistake, RepeatedCalls
from maxparity.records.evidence.hypothesis import Hypothesis, Reason
from maxparity.report.words.findings import finding_of

HALF = [False, False, True, True]


def measured(before, after, layer=0, held_out=HALF, was_fit=False, **claim):
    """The errors are in limits."""
    site, limit = f"layers.{layer}.mlp", np.full(4, 1e-5)
    errors = (TokenErrors(limit * own, limit, np.array(held_out)) for own in (before, after))
    mistake = KnownMistake(cause="activation", does="uses ReLU", fix="Use SiLU.", **claim)
    return measured_hypothesis(f"{site}:out", site, mistake, *errors, was_fit)


@pytest.mark.parametrize(
    ("before", "after", "options", "reasons"),
    [
        (50, 0.1, {}, []),
        (np.inf, 0, {}, []),
        (1.9, 0.1, {}, [Reason.NEAR_NOISE]),
        (50, 0.7, {}, [Reason.ERROR_LEFT]),
        (2.1, 0.55, {}, [Reason.ERROR_LEFT]),
        ([50, 50, 0.1, 0.1], 0.1, {}, []),
        ([50, 50, 0.1, 0.1], 0.1, {"was_fit": True}, [Reason.NEAR_NOISE]),
        (50, 0.1, {"was_fit": True, "held_out": [False] * 4}, [Reason.NOT_HELD_OUT]),
    ],
)
def test_what_two_replays_prove(before, after, options, reasons):
    (conclusion,) = rank([measured(np.array(before), np.array(after), **options)])
    assert [doubt.reason for doubt in conclusion.doubts] == reasons
    assert conclusion.status == ("suspected" if reasons else "confirmed")


def test_one_mistake_in_two_layers_is_one_finding_with_what_both_hold():
    first = measured(50, 0.3, layer=0, instead="SiLU", weights=("layers.0.mlp.weight",))
    second = measured(800, 0.1, layer=1, instead="Mish", rivals=[["adds 1", "takes 1"]])
    (conclusion,) = rank([first, second])
    finding = finding_of(conclusion, "The candidate")
    assert finding.sites == ["layers.0.mlp", "layers.1.mlp"]
    assert (finding.weights, finding.rivals) == (["layers.0.mlp.weight"], ["adds 1 and takes 1"])
    assert finding.detail.startswith(
        "The candidate uses ReLU; the reference SiLU or Mish. Replaying the reference that way "
        "reproduces the candidate to 3e-06, from 8.0e-03, on 4 tokens."
    )


@pytest.mark.parametrize(("tap", "lines"), [("layers.0.mlp:out", 0), ("layers.0.mlp#2:out", 1)])
def test_the_calls_are_named_only_if_a_later_one_is_at_fault(tap, lines):
    found = measured(50, 0.1).model_copy(update={"tap": tap, "observations": [RepeatedCalls()]})
    evidence = finding_of(rank([found])[0], "MAX").evidence
    assert [tap in line for line in evidence] == [True] * lines


def test_a_stored_hypothesis_reads_back_whole():
    found = measured(np.inf, 0).model_copy(update={"observations": [RepeatedCalls()]})
    assert Hypothesis.model_validate_json(found.model_dump_json()) == found
