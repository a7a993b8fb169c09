"""Judges one answer of the server against the reference's probe."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from maxparity.records.probes import Probe
from maxparity.records.serving import Exchange
from maxparity.records.verdict import Finding
from maxparity.store.tensors import Array

_FIXES = {
    "request_failed": "Read the server's log, in serve_check's log.",
    "prompt_tokens": "Check the port's tokenizer class, its special tokens and the chat template.",
    "stop_tokens": "Compare the tokenizer's eos_token_ids with those of generation_config.json.",
    "generated_tokens": "Check the sampler's defaults, and options such as prefix caching.",
    "text_recovery": "Check the tokenizer's decode method.",
}
# Two logits may each move by the largest noise seen in a row, and the server's is another draw.
_TIE_MULTIPLE = 4


@dataclass(frozen=True)
class NearTie:
    detail: str


def judge_exchange(
    probe: Probe, exchange: Exchange, decoded: Array, expected: Array
) -> Finding | NearTie | None:
    """`decoded` and `expected` are both sides' logits for each token of the continuation."""

    def finding(cause: str, detail: str) -> Finding:
        return Finding(
            sites=[],
            cause=cause,
            status="suspected",
            detail=f"{exchange.route}, probe {probe.name}: {detail}",
            fix=f"Leave the graph alone: its logits are right. {_FIXES[cause]}",
        )

    if exchange.error:
        return finding("request_failed", exchange.error)
    if (at := _first_difference(exchange.prompt_ids, probe.prompt_ids)) is not None:
        return finding(
            "prompt_tokens",
            f"the prompt's ids first differ at position {at}, after "
            f"{_context(probe, at)}: the server "
            f"has {exchange.prompt_ids[at : at + 4]}, the reference "
            f"{probe.prompt_ids[at : at + 4]}.",
        )
    served, wanted = exchange.token_ids, probe.continuation
    stopped = exchange.finish_reason == "stop"
    if stopped and probe.stopped and served == wanted[:-1]:
        served = wanted  # a route may leave the stop token out
    step = _first_difference(served, wanted)
    if step is not None and step < min(len(served), len(wanted)):
        theirs, ours = served[step], wanted[step]
        where = f"step {step}, after {_context(probe, len(probe.prompt_ids) + step)}"
        margin = (
            expected[step, ours] - expected[step, theirs] if theirs < expected.shape[1] else np.inf
        )
        noise = decoded[step] - expected[step]
        if margin <= _TIE_MULTIPLE * np.abs(noise - noise.mean()).max():
            return NearTie(
                f"Probe {probe.name} takes another token at {where}. That is a near-tie, with a "
                f"margin of {margin:.2g} inside the noise, and no fault. Later "
                "steps were not compared."
            )
        return finding(
            "generated_tokens",
            f"at {where}, the server gives token {theirs} and the reference {ours}, "
            f"which leads by {margin:.2g}.",
        )
    if step is not None or stopped != probe.stopped:
        return finding(
            "stop_tokens",
            f"the server ends after {len(served)} tokens with reason "
            f"{exchange.finish_reason!r}; the "
            "reference "
            f"{'stops at token ' + str(wanted[-1]) if probe.stopped else 'is still going'} "
            f"after {len(wanted)}.",
        )
    if exchange.text is not None and not _same_text(exchange.text, probe):
        detail = f"the same ids read {exchange.text!r}, and {probe.reply!r} in the reference."
        return finding("text_recovery", detail)
    return None


def _first_difference(ours: list[int], theirs: list[int]) -> int | None:
    return next((at for at, (a, b) in enumerate(zip_longest(ours, theirs)) if a != b), None)


def _context(probe: Probe, position: int) -> str:
    return repr("".join(probe.pieces[max(position - 6, 0) : position]))


def _same_text(text: str, probe: Probe) -> bool:
    """Decoders differ harmlessly on outer spaces, special tokens and a character cut in half."""
    with_special = "".join(probe.pieces[len(probe.prompt_ids) : -1 if probe.stopped else None])
    whole, broken, _ = probe.reply.partition("\ufffd")
    if broken:
        return text.strip().startswith(whole.strip()) or text.strip() == with_special.strip()
    return text.strip() in (probe.reply.strip(), with_special.strip())
