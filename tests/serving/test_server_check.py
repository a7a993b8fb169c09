"""What a server's missing or failing answers count as."""

import pytest

from maxparity.candidate.client import greedy_request
from maxparity.records.probes import Choice, Probe, Prompt
from maxparity.records.serving import Exchange
from maxparity.serving.server.harness import with_reach
from maxparity.serving.server.server_check import ServerCheck

PROBE = Probe(
    prompt=Prompt(name="p", text="a"),
    prompt_ids=[0],
    continuation=[1, 2],
    stopped=False,
    reply="bc",
    pieces=list("abc"),
    choices=[[Choice(token=1, logprob=-0.5)], [Choice(token=2, logprob=-0.1)]],
)
RIGHT = {"prompt_ids": [0], "token_ids": [1, 2], "text": "bc", "finish_reason": "length"}


class Server:
    request = staticmethod(greedy_request)

    def __init__(self, for_logprobs):
        self.for_logprobs = for_logprobs

    def ask(self, prompt, max_tokens, mode):
        own = self.for_logprobs if mode == "logprobs" else {}
        return Exchange(probe=prompt.name, route="", mode=mode, **RIGHT | own)


@pytest.mark.parametrize(
    ("answer", "owes", "causes"),
    [
        ({"logprobs": [-0.5, -0.1]}, True, []),
        ({"logprobs": [-0.5]}, True, ["logprobs"]),
        ({}, True, ["logprobs"]),
        ({}, False, []),
        ({"error": "no", "status": 400}, True, ["request_failed"]),
        ({"error": "no", "status": 400}, False, []),
        ({"error": "no", "status": 429}, False, ["request_failed"]),
        ({"error": "no", "status": 500}, False, ["request_failed"]),
    ],
)
def test_logprobs_may_be_refused_only_plainly_and_for_a_reason(answer, owes, causes):
    check = ServerCheck(Server(answer), [PROBE], {"p": [0.0, 0.0]}, None)
    check.owes_logprobs = owes
    served = with_reach("server", check.run())
    assert [found.cause for found in served.mismatches] == causes
    assert [row.state for row in served.reached] == ["failed" if causes else "passed"]
