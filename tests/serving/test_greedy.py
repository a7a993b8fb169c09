"""What a server's missing or failing answers count as."""

import pytest

from maxparity.candidate.client import greedy_request
from maxparity.records.serving import Exchange
from maxparity.serving.server.greedy import GreedyCheck
from maxparity.verdict.serving_checks import reached_by_serving
from support.answers import PROBE, RIGHT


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
    served = GreedyCheck(Server(answer), [PROBE], {"p": [0.0, 0.0]}, owes_logprobs=owes).run()
    assert [found.cause for found in served.faults] == causes
    states = {row.state for row in reached_by_serving(None, served) if row.aspect == "server"}
    assert states == ({"passed", "failed"} if causes else {"passed"})
