import numpy as np
import pytest

from maxparity.diagnose.harness import NearTie, judge_exchange
from maxparity.records.probes import Probe, Prompt
from maxparity.records.serving import Exchange

PROBE = Probe(
    prompt=Prompt(name="p", text="ab"),
    prompt_ids=[0, 1],
    continuation=[2, 3],
    stopped=True,
    reply="c",
    pieces=list("abc."),
)
RIGHT = {"prompt_ids": [0, 1], "token_ids": [2, 3], "text": " c", "finish_reason": "stop"}
LOGITS = np.array([[0, 4.999, 5, 0], [0, 0, 0, 5]])
NOISE = np.array([0.001, -0.001, 0, 0])


def judge(noise=NOISE, **changes):
    exchange = Exchange(probe="p", route="/v1/completions", **RIGHT | changes)
    return judge_exchange(PROBE, exchange, LOGITS + noise, LOGITS)


def test_the_stop_token_may_be_returned_or_not():
    assert judge() is None
    assert judge(token_ids=[2]) is None


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"prompt_ids": [0, 0, 1]}, "prompt_tokens"),
        ({"token_ids": [0, 3]}, "generated_tokens"),
        ({"token_ids": [2, 3, 1, 1], "finish_reason": "length"}, "stop_tokens"),
        ({"token_ids": []}, "stop_tokens"),
        ({"text": "d"}, "text_recovery"),
        ({"error": "HTTP 500"}, "request_failed"),
    ],
)
def test_each_difference_has_its_cause(changes, cause):
    assert judge(**changes).cause == cause


def test_a_tie_is_excused_only_inside_the_noise():
    assert isinstance(judge(token_ids=[1, 0]), NearTie)
    assert judge(NOISE / 100, token_ids=[1, 0]).cause == "generated_tokens"
