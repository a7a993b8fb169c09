import pytest

from maxparity.records.evidence.serving import ServingResult
from maxparity.records.probes import Choice, Probe, Prompt
from maxparity.records.results import Health
from maxparity.records.serving import Exchange
from maxparity.report.words.remarks import sentence
from maxparity.serving.server.answers import AnswerJudge, NearTie
from maxparity.serving.server.tokenizer import with_stop_set

PROBE = Probe(
    prompt=Prompt(name="p", text="ab"),
    prompt_ids=[0, 1],
    continuation=[2, 3],
    stopped=True,
    reply="c",
    pieces=list("abc."),
    choices=[
        [Choice(token=2, logprob=-0.7), Choice(token=1, logprob=-0.701)],
        [Choice(token=3, logprob=-0.1), Choice(token=0, logprob=-5)],
    ],
)
RIGHT = {"prompt_ids": [0, 1], "token_ids": [2, 3], "text": " c", "finish_reason": "stop"}


def judge(noise=0.001, **changes):
    exchange = Exchange(probe="p", route="/v1/completions", **RIGHT | changes)
    return AnswerJudge(PROBE, exchange, [noise, noise]).first_difference()


def test_the_stop_token_may_be_returned_or_not():
    assert judge(logprobs=[-0.7, -0.1]) is None
    assert judge(token_ids=[2]) is None


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"prompt_ids": [0, 0, 1]}, "prompt_tokens"),
        ({"token_ids": [0, 3]}, "generated_tokens"),
        ({"token_ids": [2, 3, 1, 1], "finish_reason": "length"}, "stop_tokens"),
        ({"token_ids": []}, "stop_tokens"),
        ({"finish_reason": "length"}, "finish_reason"),
        ({"text": "d"}, "text_recovery"),
        ({"logprobs": [-0.7, -0.2]}, "logprobs"),
        ({"error": "HTTP 500"}, "request_failed"),
    ],
)
def test_each_difference_has_its_cause(changes, cause):
    found = judge(**changes)
    assert found.cause == cause
    assert sentence(found.seen).startswith("/v1/completions, probe p: ")


def test_a_tie_is_excused_only_inside_the_noise():
    assert isinstance(judge(token_ids=[1, 0]), NearTie)
    assert judge(1e-5, token_ids=[1, 0]).cause == "generated_tokens"


@pytest.mark.parametrize(
    ("stops", "is_right"), [([2], True), ([0, 2], True), ([0], False), ([2, 9], False)]
)
def test_the_stop_set_is_judged_though_no_probe_reaches_it(stops, is_right):
    health = Health(problems=[], notes=[], stop_ids=[2], declared_stop_ids=[0, 2])
    assert bool(with_stop_set(ServingResult(), stops, health, []).faults) != is_right
