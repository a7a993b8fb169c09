"""A probe of three tokens, and the answer that a right server gives to it."""

from maxparity.records.probes import Choice, Probe, Prompt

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
