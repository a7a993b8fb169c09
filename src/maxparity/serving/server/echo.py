"""Checks the logprobs of a prompt's own tokens, by which evaluation harnesses score a model."""

from functools import partial

import numpy as np
from scipy.special import log_softmax

from maxparity.compare.measure.sightings import Reroute, RerouteResult, SeenLogprob
from maxparity.records.evidence.server import Answer, Mismatch, Server
from maxparity.records.evidence.serving import Serving, ServingResult
from maxparity.records.remarks import Remark
from maxparity.records.serving import Exchange
from maxparity.serving.server.answers import worst
from maxparity.serving.server.distributions import ProbeLogits
from maxparity.serving.server.sampling import Complete

_ASKED = {"echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}


def check_echo(
    complete: Complete, probes: list[ProbeLogits], reroute: Reroute | None
) -> ServingResult:
    """Each prompt is sent twice, so that it meets the prefix cache."""
    doubts, count, is_shifted = [], 0, False
    for probe in (probe for probe in probes for _ in range(2)):
        answer = complete(probe.ids[:-1], _ASKED)
        match _difference(probe, answer, reroute):
            case "wrong", seen:
                found = Mismatch(cause="prompt_logprobs", topic="echo", seen=seen, probe=probe.name)
                return ServingResult.failed(found)
            case "undecided", seen:
                doubts.append(Serving.NEAR_TIES_UNDECIDED.of(seen=seen))
        is_shifted = len(answer.logprobs) < len(probe.ids)
        count += len(probe.logits) - 1
    if doubts:
        return ServingResult.of("echo", "unreached", doubts[0])
    passed = ServingResult.of("echo", "passed", Server.ECHO_AGREES.of(count=count))
    return passed + ServingResult(notes=[Server.ECHO_SHIFTED.of()] if is_shifted else [])


def _difference(
    probe: ProbeLogits, answer: Exchange, reroute: Reroute | None
) -> tuple[RerouteResult, Remark] | None:
    remark = partial(Answer.of, route=f"{answer.route} with echo", probe=probe.name)
    sent, given, start = len(probe.ids) - 1, len(answer.logprobs), probe.start
    if answer.error:
        return "wrong", remark(Answer.REQUEST_FAILS, error=answer.error)
    if given not in (sent, sent + 1):  # with the token generated after them
        return "wrong", remark(Answer.ECHO_MISCOUNTS, given=given, tokens=sent)
    served, tokens = answer.logprobs[-sent:-1][start:], probe.ids[start + 1 : -1]
    right = log_softmax(probe.logits[:-1], axis=1)[np.arange(len(tokens)), tokens]
    slack = 2 * probe.slack[:-1]
    wrong = np.flatnonzero(~(np.abs(served - right) <= slack)).tolist()
    if not wrong:
        return None
    sightings = [SeenLogprob(start + at, tokens[at], served[at], slack[at]) for at in wrong]
    outcome = worst(reroute(probe.name, probe.ids, sightings)) if reroute else "wrong"
    return outcome, remark(
        Answer.ECHO_DIFFERS,
        wrong=len(wrong),
        tokens=len(tokens),
        position=start + wrong[0] + 1,
        logprob=served[wrong[0]],
        expected=float(right[wrong[0]]),
    )
