"""Looks for the fewest mistakes that, put into the reference, reproduce the candidate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from maxparity.diagnose.budget import BEAMS, EXTENSIONS, GROUPED_WEIGHTS
from maxparity.diagnose.catalogue.mistake import Guess, Guesses, Identity, Mistake, without
from maxparity.diagnose.catalogue.module_replay import Example, ModuleReplay
from maxparity.diagnose.catalogue.parameters import (
    loss,
    loss_on,
    refine,
    round_values,
    with_mistake,
)

TIE = 0.35  # in loss: errors within about 40% of each other
LEAST_GAIN = 0.005
FAR_ABOVE = 10  # limits: a typical error that no other noise would excuse


@dataclass(frozen=True)
class Explanation:
    guesses: Guesses
    rivals: list[Guesses]  # others that also reproduce the candidate
    idle: frozenset[Identity] = frozenset()  # mistakes that no fitted value made helpful

    def rivals_for(self, guess: Guess) -> list[Guesses]:
        """List the rivals that manage without one guess, less what they share with the rest."""
        shared = _identities(without(self.guesses, guess))
        return [
            [other for other in rival if other.mistake.identity not in shared]
            for rival in self.rivals
            if guess.mistake.identity not in _identities(rival)
        ]


def first_passing(replay: ModuleReplay, starts: Sequence[Guesses]) -> Guesses | None:
    return next(
        (_prune(replay, start) for start in starts if start and replay.judge(start).passes), None
    )


def search(
    replay: ModuleReplay, mistakes: Sequence[Mistake], starts: Sequence[Guesses]
) -> Explanation | None:
    """Grow each start, and the empty one, by one mistake a round."""
    passing = [start for start in starts if start and replay.judge(start).passes]
    # When a start already passes, one round from nothing still runs, to find its rivals.
    frontier: list[Guesses] = [] if passing else _best_first(replay, [s for s in starts if s])
    frontier.insert(0, [])
    helping: set[Identity] = set()
    for beam in BEAMS:
        bases = frontier[:beam]
        grown = [more for base in bases for more in _extend(replay, base, mistakes, helping)]
        passing += [guesses for guesses in grown if replay.judge(guesses).passes]
        if passing:
            idle = {mistake.identity for mistake in mistakes if mistake.parameter} - helping
            return replace(_choose(replay, passing), idle=frozenset(idle))
        frontier = _best_first(replay, grown)
    return None


def search_singly(replay: ModuleReplay, mistakes: Sequence[Mistake]) -> Explanation | None:
    """A choice or a non-finite value is right or wrong, so no partial fit leads to a second."""
    passing = [guesses for m in mistakes if replay.judge(guesses := [Guess(m)]).passes]
    return Explanation(passing[0], passing[1:]) if passing else None


def rivals_of(replay: ModuleReplay, guesses: Guesses, mistakes: Sequence[Mistake]) -> list[Guesses]:
    """Find what reproduces the candidate as well, in place of one of the guesses."""
    taken = _identities(guesses)
    others = [mistake for mistake in mistakes if mistake.identity not in taken]
    bases = (without(guesses, guess) for guess in guesses)
    hopeless = math.log(FAR_ABOVE * replay.judge(guesses).limit.max())
    grown = (more for base in bases for more in _extend(replay, base, others, set(), hopeless))
    return _unlike(replay, guesses, [rival for rival in grown if replay.judge(rival).passes])


def _unlike(replay: ModuleReplay, guesses: Guesses, rivals: list[Guesses]) -> list[Guesses]:
    """Drop the same causes in other words, which leave the very same error at every token."""

    def is_same(rival: Guesses) -> bool:
        causes = [sorted(guess.mistake.cause for guess in own) for own in (guesses, rival)]
        errors = replay.judge(guesses).error, replay.judge(rival).error
        return causes[0] == causes[1] and np.allclose(*errors, rtol=1e-3, atol=0)

    return [rival for rival in rivals if not is_same(rival)]


def _prune(replay: ModuleReplay, guesses: Guesses) -> Guesses:
    """Drop what is not needed. Differences in layout cancel in groups, so groups are tried."""
    audited = [guess for guess in guesses if guess.mistake.weights][:GROUPED_WEIGHTS]
    groups = [g for size in range(len(audited), 1, -1) for g in combinations(audited, size)]
    for dropped in (*groups, *((guess,) for guess in guesses)):
        rest = [guess for guess in guesses if guess not in dropped]
        if rest and len(rest) < len(guesses) and replay.judge(rest).passes:
            guesses = rest
    return guesses


def _identities(guesses: Guesses) -> frozenset[Identity]:
    return frozenset(guess.mistake.identity for guess in guesses)


def _best_first(replay: ModuleReplay, tried: list[Guesses]) -> list[Guesses]:
    unique = {_identities(guesses): guesses for guesses in tried}
    return sorted(unique.values(), key=lambda guesses: loss(replay, replay.judge(guesses).error))


def _extend(
    replay: ModuleReplay,
    base: Guesses,
    mistakes: Sequence[Mistake],
    helping: set[Identity],
    hopeless: float = math.inf,
) -> list[Guesses]:
    """Add to `helping` each mistake that clearly cuts the error.

    One that has no value to refine, and whose loss stays above `hopeless`, is dropped.
    """
    example, onset = _telling_example(replay, base)
    before = loss_on(replay, base, example)
    taken = _identities(base)
    # Where many tokens fail, two mistakes may help only together. Otherwise each must help.
    allowed = before + TIE if replay.judge(base).failing.mean() > 0.1 else before - LEAST_GAIN
    scored = []
    for mistake in mistakes:
        if mistake.identity not in taken:
            guesses = with_mistake(replay, base, mistake, example, onset)
            after = loss_on(replay, guesses, example)
            if after < before - TIE:
                helping.add(mistake.identity)
            is_hopeless = after > hopeless and not any(g.mistake.parameter for g in guesses)
            if abs(after - before) > 1e-3 and after < allowed and not is_hopeless:
                scored.append((after, guesses))
    scored.sort(key=lambda pair: pair[0])
    return [
        refine(replay, guesses, replay.examples) if after < before - LEAST_GAIN else guesses
        for rank, (after, guesses) in enumerate(scored)
        if rank < EXTENSIONS or after < min(scored[0][0] + TIE, before - TIE)
    ]


def _telling_example(replay: ModuleReplay, base: Guesses) -> tuple[Example, int]:
    """Pick the cheapest probe that shows what is left, and the first position that fails in it."""
    failing = replay.by_example(replay.judge(base).failing)
    example, bad = min(
        zip(replay.examples, failing, strict=True),
        key=lambda pair: (-min(int((pair[1] & pair[0].fit).sum()), 6), len(pair[0].target)),
    )
    return example, example.start + int(np.argmax(bad))


def _choose(replay: ModuleReplay, passing: list[Guesses]) -> Explanation:
    """Prefer what the audit saw in the weights, then fewer guesses, then fewer fitted values."""

    def rank(guesses: Guesses) -> tuple[bool, int, float]:
        fitted = sum(guess.mistake.parameter is not None for guess in guesses)
        misfit = loss(replay, replay.judge(guesses).error) + 0.05 * fitted
        return not any(guess.mistake.weights for guess in guesses), len(guesses), misfit

    distinct: dict[frozenset[Identity], Guesses] = {}
    for guesses in passing:
        pruned = _prune(replay, guesses)
        identities = _identities(pruned)
        if identities not in distinct:
            rounded = round_values(replay, pruned)
            distinct[identities] = rounded if replay.judge(rounded).passes else pruned
    best, *rivals = sorted(distinct.values(), key=rank)
    return Explanation(best, _unlike(replay, best, rivals))
