"""Explains the faults of modules, carrying what was learnt in one layer to the next."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from maxparity.diagnose.catalogue.causes import catalogue
from maxparity.diagnose.catalogue.mistake import Guess, Mistake, MistakeError
from maxparity.diagnose.catalogue.module_replay import ModuleReplay
from maxparity.diagnose.catalogue.reference_lines import reference_line
from maxparity.diagnose.catalogue.search import (
    Explanation,
    Guesses,
    first_passing,
    rivals_of,
    search,
    search_singly,
)
from maxparity.diagnose.proof import Claim, Proof, prove
from maxparity.diagnose.skipping import Skipped
from maxparity.diagnose.weights.audit import Difference
from maxparity.records.results import Local
from maxparity.records.sites import family
from maxparity.records.verdict import Fitted, Source
from maxparity.reference.replay.tape import Locate

MOST_VAIN_SEARCHES = 3  # in one kind of site; after that, only known explanations are tried
CLEAR = 100  # limits
Mistakes = dict[tuple[str, str], Mistake]  # by identity


class Explainer:
    def __init__(self, differences: list[Difference], skipped: Skipped, locate: Locate) -> None:
        self._differences, self._skipped, self._locate = differences, skipped, locate
        self._lines: dict[tuple[str, str], Source | None] = {}  # by a mistake's identity
        self._known: list[tuple[str, Explanation]] = []  # each with its kind of site
        self._vain: Counter[str] = Counter()
        self._clearest: dict[tuple[str, str, bool], float] = {}  # by a claim's kind

    @property
    def learnt(self) -> int:
        return len(self._known)

    def explain(self, fault: Local, replay: ModuleReplay) -> list[Claim]:
        if replay.judge([]).passes:
            return []  # the fault is not in this call alone
        mistakes = {m.identity: m for m in catalogue(replay.subject, self._skipped)}
        while True:
            try:
                found = self._search(replay, mistakes)
                return self._claims(fault, replay, found) if found else []
            except MistakeError as raised:
                del mistakes[raised.mistake.identity]
                self._skipped.add(f"the cause {raised.mistake.cause}", fault.site, raised.error)

    def _claims(self, fault: Local, replay: ModuleReplay, found: Explanation) -> list[Claim]:
        claims = []
        for guess in found.guesses:
            identity, others = guess.mistake.identity, [g for g in found.guesses if g is not guess]
            if identity not in self._lines and replay.subject.symptom == "values":
                with self._skipped.if_it_raises("the reference's line", fault.site):
                    self._lines[identity] = reference_line(replay, others, guess, self._locate)
            claim = _claim(fault, replay, found, guess)
            is_drawn = replay.subject.symptom == "values" and self._is_clearest_yet(claim)
            rows = replay.telling_rows(found.guesses, others) if is_drawn else []
            claims.append(replace(claim, reference_source=self._lines.get(identity), rows=rows))
        return claims

    def _is_clearest_yet(self, claim: Claim) -> bool:
        """A finding draws the error only at its clearest site."""
        if is_clearest := claim.clearness > self._clearest.get(claim.kind, -1):
            self._clearest[claim.kind] = claim.clearness
        return is_clearest

    def _search(self, replay: ModuleReplay, mistakes: Mistakes) -> Explanation | None:
        every, kind = list(mistakes.values()), family(replay.subject.site)
        if replay.subject.symptom != "values":
            return search_singly(replay, every)
        bound = [Guess(mistake) for mistake in every if mistake.weights]
        starts = [bound]
        for learnt_at, known in self._known:
            here = _translate(known.guesses, mistakes)
            # A known cause must not stand in for a difference that this site's weights show.
            if set(bound) <= set(here) and (guesses := first_passing(replay, [here])):
                if learnt_at == kind and guesses == here and _is_needed_clearly(replay, guesses):
                    return Explanation(guesses, known.rivals)
                contenders = [mistake for mistake in every if mistake.identity not in known.idle]
                return Explanation(guesses, known.rivals + rivals_of(replay, guesses, contenders))
            starts += [here, bound + [guess for guess in here if guess not in bound]]
        is_worthwhile = self._vain[kind] < MOST_VAIN_SEARCHES or first_passing(replay, starts)
        found = search(replay, every, starts) if is_worthwhile else None
        self._vain[kind] += found is None
        self._known += [(kind, found)] if found else []
        return found

    def suspicion(self, site: str) -> Claim | None:
        """Blame a weight that no layout accounts for, though no replay has proved it."""
        found = [
            difference
            for difference in self._differences
            if difference.weight.startswith(f"{site}.")
            and (not difference.rebuild or difference.cause == "non_finite_weight")
        ]
        if not found:
            return None
        weights = tuple(difference.weight for difference in found)
        names = ", ".join(name.removeprefix(f"{site}.") for name in weights)
        does = found[0].does.replace("{names}", names)
        return Claim(
            _owner(site, weights), found[0].cause, does, "", found[0].fix, None, weights=weights
        )


def _is_needed_clearly(replay: ModuleReplay, guesses: Guesses) -> bool:
    """Say whether, without any one of them, most tokens fail too far for noise to hide a rival."""
    outcomes = (replay.judge([g for g in guesses if g is not guess]) for guess in guesses)
    return all(np.median(outcome.error / outcome.limit) > CLEAR for outcome in outcomes)


def _owner(site: str, weights: tuple[str, ...]) -> str:
    """Name the module that holds the faulty weights if it is one, and else the sublayer."""
    owners = {name.rpartition(".")[0] for name in weights}
    return owners.pop() if len(owners) == 1 else site


def _translate(guesses: Guesses, mistakes: Mistakes) -> Guesses:
    return [
        Guess(mistakes[guess.mistake.identity], guess.value)
        for guess in guesses
        if guess.mistake.identity in mistakes
    ]


def _claim(fault: Local, replay: ModuleReplay, explanation: Explanation, guess: Guess) -> Claim:
    guesses, mistake, parameter = explanation.guesses, guess.mistake, guess.mistake.parameter
    others = [other for other in guesses if other is not guess]
    is_fitted = any(other.mistake.parameter for other in guesses)
    proof = prove(replay.judge(others), replay.judge(guesses), is_fitted)
    # The explanations that manage without this guess, less what they share with this one.
    shared = {other.mistake.identity for other in others}
    rivals = [
        [other for other in rival if other.mistake.identity not in shared]
        for rival in explanation.rivals
        if all(other.mistake.identity != mistake.identity for other in rival)
    ]
    is_contested = any(all(g.mistake.cause != mistake.cause for g in rival) for rival in rivals)
    if is_contested and not mistake.weights:
        proof = proof.doubted("another cause fits as well")
    symptom = replay.subject.symptom
    return Claim(
        site=fault.site if symptom == "choice" else _owner(fault.site, mistake.weights),
        cause=mistake.cause,
        does=guess.does,
        instead=mistake.instead,
        fix=mistake.fix,
        proof=_of_non_finite(proof, replay, mistake) if symptom == "non_finite" else proof,
        fitted=[Fitted(name=parameter.name, candidate=guess.value, reference=parameter.reference)]
        if parameter
        else [],
        rivals=[" and ".join(other.does for other in rival) for rival in rivals if rival],
        weights=mistake.weights,
    )


def _of_non_finite(proof: Proof, replay: ModuleReplay, mistake: Mistake) -> Proof:
    is_seen = mistake.weights or mistake.precision == replay.arithmetic
    if not is_seen and not any(np.isfinite(sample.target).any() for sample in replay.samples):
        proof = proof.doubted("no value is finite, so whatever spoils them all would fit")
    return replace(proof, after=math.nan)
