"""Puts a server's answer that is off to the reference, which tries other experts at near-ties."""

from collections.abc import Sequence
from dataclasses import dataclass

from maxparity.compare.measure.sightings import (
    UNDECIDED,
    Outcome,
    Reroute,
    SeenLogprob,
    SeenToken,
    Sighting,
)
from maxparity.records.probes import Probe
from maxparity.records.serving import Exchange, Mismatch
from maxparity.serving.server.harness import LEAST_NOISE, TIE_MULTIPLE, NearTie
from maxparity.serving.server.rows import ProbeRows


@dataclass(frozen=True)
class Undecided:
    detail: str


def reroute_answer(
    reroute: Reroute, probe: Probe, exchange: Exchange, noise: Sequence[float], found: Mismatch
) -> Mismatch | NearTie | Undecided:
    """Take what `judge_exchange` found. Every logprob up to another token must be reproduced."""
    if found.cause not in ("generated_tokens", "logprobs") or found.step is None:
        return found
    first = len(probe.prompt_ids) - 1
    slack = [TIE_MULTIPLE * max(value, LEAST_NOISE) for value in noise]
    tokens = exchange.token_ids[: len(probe.continuation)]
    sightings: list[Sighting] = []
    if found.cause == "generated_tokens":
        tokens = tokens[: found.step + 1]
        sightings.append(SeenToken(first + found.step, tokens[-1], slack[found.step]))
    for step, (token, value) in enumerate(zip(tokens, exchange.logprobs, strict=False)):
        sightings.append(SeenLogprob(first + step, token, value, 2 * slack[step] + 1e-3))
    outcome = _worst(reroute(probe.name, probe.ids, sightings)) if sightings else "wrong"
    if outcome == "reproduced":
        return NearTie(f"{found.detail} The reference gives that too, at a near-tie of experts.")
    return Undecided(f"{found.detail} {UNDECIDED}") if outcome == "undecided" else found


def reroute_echo(
    reroute: Reroute, rows: ProbeRows, logprobs: Sequence[float], wrong: Sequence[int]
) -> Outcome:
    """`logprobs` has one for each of the rows but the last, and `wrong` indexes them."""
    sightings = [
        SeenLogprob(
            rows.start + at, rows.ids[rows.start + at + 1], logprobs[at], 2 * rows.slack[at]
        )
        for at in map(int, wrong)
    ]
    return _worst(reroute(rows.name, rows.ids, sightings))


def _worst(outcomes: Sequence[Outcome]) -> Outcome:
    return max(outcomes, key=["reproduced", "undecided", "wrong"].index)
