"""Checks the logprobs of a prompt's own tokens, by which evaluation harnesses score a model."""

import numpy as np
from scipy.special import log_softmax

from maxparity.compare.measure.sightings import UNDECIDED, Outcome, Reroute
from maxparity.records.serving import Exchange, Mismatch, Served, Subcheck
from maxparity.serving.server.harness import unreached
from maxparity.serving.server.rerouted import reroute_echo
from maxparity.serving.server.rows import ProbeRows
from maxparity.serving.server.sampling import Complete

TITLE = "max serve, echo"
NOT_SERVED = Subcheck(
    name="prompt logprobs",
    state="not run",
    detail="MAX gives them only if it is served with --enable-echo. To check them, set "
    "max_args={enable_echo: true}.",
)
SHIFTED = (
    "With echo, the server's logprobs start at the prompt's second token. OpenAI's start with a "
    "null for the first, so a harness that counts on that scores each token by the next one's."
)
_ASKED = {"echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}


def check_echo(complete: Complete, rows: list[ProbeRows], reroute: Reroute | None) -> Served:
    """Each prompt is sent twice, so that it meets the prefix cache."""
    notes, doubts, count = [], [], 0
    for own in (own for own in rows for _ in range(2)):
        answer = complete(own.ids[:-1], _ASKED)
        outcome, detail = _difference(own, answer, reroute)
        detail = f"/v1/completions with echo, probe {own.name}: {detail}"
        if outcome == "undecided":
            doubts.append(f"{detail} {UNDECIDED}")
        elif outcome == "wrong":
            found = Mismatch(cause="prompt_logprobs", detail=detail, probe=own.name, mode="echo")
            failed = Subcheck(name=TITLE, state="failed", detail=detail)
            return Served(subchecks=[failed], mismatches=[found], notes=[])
        notes = [SHIFTED] * (len(answer.logprobs) < len(own.ids))
        count += len(own.logits) - 1
    if doubts:
        return unreached(TITLE, doubts[0])
    passed = Subcheck(name=TITLE, state="passed", detail=f"{count} logprobs are the reference's.")
    return Served(subchecks=[passed], mismatches=[], notes=notes)


def _difference(own: ProbeRows, answer: Exchange, reroute: Reroute | None) -> tuple[Outcome, str]:
    sent = len(own.ids) - 1
    if answer.error:
        return "wrong", answer.error
    if len(answer.logprobs) not in (sent, sent + 1):  # with the token generated after them
        return "wrong", f"{len(answer.logprobs)} logprobs came for a prompt of {sent} tokens."
    served, tokens = np.array(answer.logprobs[-sent:-1][own.start :]), own.ids[own.start + 1 : -1]
    right = log_softmax(own.logits[:-1], axis=1)[np.arange(len(tokens)), tokens]
    wrong = np.flatnonzero(~(np.abs(served - right) <= 2 * own.slack[:-1]))
    if not len(wrong):
        return "reproduced", ""
    outcome = reroute_echo(reroute, own, served.tolist(), wrong.tolist()) if reroute else "wrong"
    position = own.start + wrong[0] + 1
    return outcome, (
        f"{len(wrong)} of {len(tokens)} logprobs differ. The token at position {position} gets "
        f"{served[wrong[0]]:.4g}, and {right[wrong[0]]:.4g} from the reference."
    )
