"""Explains the faults of modules, carrying what was learnt in one layer to the next."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from maxparity.compare.measure.figures import Figures
from maxparity.diagnose.budget import VAIN_SEARCHES
from maxparity.diagnose.catalogue.beam_search import (
    Explanation,
    first_passing,
    rivals_of,
    search,
    search_singly,
)
from maxparity.diagnose.catalogue.causes import catalogue
from maxparity.diagnose.catalogue.faulty_modules import FaultyModules, severity
from maxparity.diagnose.catalogue.mistake import (
    Guess,
    Guesses,
    Identity,
    Mistake,
    MistakeError,
    Quote,
    Symptom,
    without,
)
from maxparity.diagnose.catalogue.module_replay import ModuleReplay
from maxparity.diagnose.catalogue.reference_lines import changed_line, choosing_line
from maxparity.diagnose.catalogue.token_errors import figures_of, measured_hypothesis
from maxparity.diagnose.op_diff.frequencies import frequency_formulas
from maxparity.diagnose.skipping import Skipped
from maxparity.records.evidence.catalogue import KnownMistake, ReferenceCode
from maxparity.records.evidence.hypothesis import Doubt, Hypothesis, Reason, Search
from maxparity.records.results import Local
from maxparity.records.sites import family
from maxparity.records.verdict import Source
from maxparity.reference.replay.formulas import formulas_at

CLEAR = 100  # limits: a median error so large that noise hides no rival
Mistakes = dict[Identity, Mistake]


class ModuleSearch:
    def __init__(self, modules: FaultyModules, figures: Figures, skipped: Skipped) -> None:
        self._modules, self._figures, self._skipped = modules, figures, skipped
        self._lines: dict[Identity, tuple[Source | None, list[ReferenceCode]]] = {}
        self._known: list[tuple[str, Explanation]] = []  # each with its family of sites
        self._vain: Counter[str] = Counter()  # by family of sites

    def explain(self, faults: list[Local]) -> list[Hypothesis]:
        """Start with the clearest faults. Try the rest again if something was learnt after them."""
        faults = sorted(filter(self._modules.can_replay, faults), key=severity, reverse=True)
        found: dict[str, list[Hypothesis]] = {}
        known_then: dict[str, int] = {}  # by tap, when it was last tried
        for fault in (*faults, *faults):
            if not found.get(fault.tap) and known_then.get(fault.tap) != len(self._known):
                known_then[fault.tap] = len(self._known)
                with self._skipped.if_it_raises("every cause", fault.site):
                    found[fault.tap] = self._reproduce(fault, self._modules.replay(fault))
        return [h for fault in faults for h in found.get(fault.tap) or self._blame_weights(fault)]

    def _reproduce(self, fault: Local, replay: ModuleReplay) -> list[Hypothesis]:
        """Give a hypothesis for each of the mistakes that together reproduce the candidate."""
        if replay.judge([]).passes:
            return []  # the fault is not in this call alone
        mistakes = {m.identity: m for m in catalogue(replay.suspect, self._skipped)}
        while True:
            try:
                if not (found := self._search(replay, mistakes)):
                    return []
                return [self._hypothesis(fault, replay, found, guess) for guess in found.guesses]
            except MistakeError as raised:
                del mistakes[raised.mistake.identity]
                self._skipped.add(f"the cause {raised.mistake.cause}", fault.site, raised.error)

    def _blame_weights(self, fault: Local) -> list[Hypothesis]:
        """Suspect the weights that no layout accounts for, though no replay has proved it."""
        prefix = f"{fault.site}."
        inside = (d for d in self._modules.differences if d.weight.startswith(prefix))
        if not (found := [difference for difference in inside if difference.rules_out_a_layout]):
            return []
        weights = tuple(difference.weight for difference in found)
        does = found[0].does_to(", ".join(name.removeprefix(prefix) for name in weights))
        claim = KnownMistake(cause=found[0].cause, does=does, fix=found[0].fix, weights=weights)
        sites = [_owner(fault.site, weights)]
        return [Hypothesis(tap=fault.tap, sites=sites, search=Search.CATALOGUE, claim=claim)]

    def _search(self, replay: ModuleReplay, mistakes: Mistakes) -> Explanation | None:
        every, kind = list(mistakes.values()), family(replay.suspect.site)
        if replay.suspect.symptom != Symptom.VALUES:
            return search_singly(replay, every)
        bound = [Guess(mistake) for mistake in every if mistake.weights]
        starts = [bound]
        for learnt_at, known in self._known:
            here = _translate(known.guesses, mistakes)
            # A known cause must not stand in for a difference that this site's weights show.
            if set(bound) <= set(here) and (guesses := first_passing(replay, [here])):
                if learnt_at == kind and guesses == here and _is_each_clear(replay, guesses):
                    return Explanation(guesses, known.rivals)
                contenders = [mistake for mistake in every if mistake.identity not in known.idle]
                return Explanation(guesses, known.rivals + rivals_of(replay, guesses, contenders))
            starts += [here, bound + [guess for guess in here if guess not in bound]]
        is_worthwhile = self._vain[kind] < VAIN_SEARCHES or first_passing(replay, starts)
        found = search(replay, every, starts) if is_worthwhile else None
        if found:
            self._known.append((kind, found))
        else:
            self._vain[kind] += 1
        return found

    def _hypothesis(
        self, fault: Local, replay: ModuleReplay, found: Explanation, guess: Guess
    ) -> Hypothesis:
        mistake, symptom = guess.mistake, replay.suspect.symptom
        others, rivals = without(found.guesses, guess), found.rivals_for(guess)
        site = fault.site if symptom == Symptom.CHOICE else _owner(fault.site, mistake.weights)
        claim = KnownMistake(
            cause=mistake.cause,
            does=guess.does,
            instead=mistake.instead,
            fix=guess.fix,
            fitted=guess.fitted,
            weights=mistake.weights,
            rivals=[[other.does for other in rival] for rival in rivals if rival],
            is_non_finite=symptom == Symptom.NON_FINITE,
        )
        before, after = replay.judge(others), replay.judge(found.guesses)
        was_fit = any(own.fitted for own in found.guesses)
        added: dict[str, object] = {"doubts": list(_doubts(replay, mistake, rivals))}
        if symptom != Symptom.NON_FINITE and mistake.identity not in self._lines:
            with self._skipped.if_it_raises("the reference's line", fault.site):
                self._lines[mistake.identity] = self._reference_line(replay, others, guess)
        line, code = self._lines.get(mistake.identity, (None, []))
        added |= {"reference_source": line, "observations": code}
        if symptom == Symptom.VALUES:
            rows = replay.worst_rows(others, found.guesses)
            added["figures"] = figures_of(self._figures, site, *rows)
        hypothesis = measured_hypothesis(fault.tap, site, claim, before, after, was_fit)
        return hypothesis.model_copy(update=added)

    def _reference_line(
        self, replay: ModuleReplay, others: Guesses, guess: Guess
    ) -> tuple[Source | None, list[ReferenceCode]]:
        """Give the line that a mistake concerns, and the code that does it right."""
        locate, suspect = self._modules.calls.locate, replay.suspect
        if suspect.symptom == Symptom.CHOICE:
            line = choosing_line(replay, locate)
        else:
            line = changed_line(replay, others, guess, locate)
            if guess.mistake.weights:  # no formula says how a weight is bound
                return line, []
        match guess.mistake.quote:
            case Quote.CHANGED:
                formulas = formulas_at(line)
            case Quote.FREQUENCIES:
                formulas = frequency_formulas(self._modules.model, locate)
            case Quote.ROUTER:
                formulas = formulas_at(choosing_line(replay, locate))
        return line, [ReferenceCode(site=suspect.site, formulas=formulas)]


def _doubts(replay: ModuleReplay, mistake: Mistake, rivals: list[Guesses]) -> Iterator[Doubt]:
    if mistake.weights:
        return  # the audit saw it
    if any(all(other.mistake.cause != mistake.cause for other in rival) for rival in rivals):
        yield Doubt(reason=Reason.RIVAL_CAUSE)
    if (
        replay.suspect.symptom == Symptom.NON_FINITE
        and mistake.precision != replay.suspect.arithmetic
        and not any(np.isfinite(example.target).any() for example in replay.examples)
    ):
        yield Doubt(reason=Reason.NOTHING_FINITE)


def _is_each_clear(replay: ModuleReplay, guesses: Guesses) -> bool:
    left = (replay.judge(without(guesses, guess)) for guess in guesses)
    return all(np.median(errors.in_limits) > CLEAR for errors in left)


def _owner(site: str, weights: tuple[str, ...]) -> str:
    """Name the module that holds the faulty weights if it is one, and else the sublayer."""
    owners = {name.rpartition(".")[0] for name in weights}
    return owners.pop() if len(owners) == 1 else site


def _translate(guesses: Guesses, mistakes: Mistakes) -> Guesses:
    """Give the same guesses for another module, whose own mistakes those are."""
    return [
        Guess(mistakes[guess.mistake.identity], guess.value)
        for guess in guesses
        if guess.mistake.identity in mistakes
    ]
