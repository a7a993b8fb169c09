"""Explains the faults of modules, carrying what was learnt in one layer to the next."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial

from torch import Tensor

from maxparity.diagnose.causes import catalogue
from maxparity.diagnose.causes.non_finite import explain_non_finite
from maxparity.diagnose.causes.router import explain_routing
from maxparity.diagnose.causes.weights import Difference
from maxparity.diagnose.mistake import Guess, Mistake, Trial
from maxparity.diagnose.module_replay import ModuleReplay
from maxparity.diagnose.proof import Claim, prove
from maxparity.diagnose.search import Explanation, Guesses, first_passing, search
from maxparity.records.naming import family
from maxparity.records.results import Local
from maxparity.records.verdict import Fitted

MOST_VAIN_SEARCHES = 3  # in one kind of site; after that, only known explanations are tried


class Explainer:
    def __init__(self, differences: list[Difference]) -> None:
        self._differences = differences
        self._known: list[Explanation] = []
        self._vain: Counter[str] = Counter()

    @property
    def learnt(self) -> int:
        return len(self._known)

    def explain(self, fault: Local, replay: ModuleReplay) -> list[Claim]:
        audited = self._audited(replay)
        if fault.state == "non_finite":
            claim = explain_non_finite(replay, audited)
            return [replace(claim, site=_owner(fault.site, claim.weights))] if claim else []
        if fault.role == "ids":
            return explain_routing(fault.site, replay, audited)
        if replay.judge([]).passes:
            return []  # the fault is not in this call alone
        mistakes = {m.identity: m for m in (*audited, *catalogue(replay.subject))}
        bound = [Guess(mistake) for mistake in audited]
        starts = [bound]
        for known in self._known:
            here = _translate(known.guesses, mistakes)
            # A known cause must not stand in for a difference that this site's weights show.
            if set(bound) <= set(here) and (guesses := first_passing(replay, [here])):
                return _claims(replay, Explanation(guesses, known.rivals))
            starts += [here, bound + [guess for guess in here if guess not in bound]]
        if self._vain[family(fault.site)] < MOST_VAIN_SEARCHES:
            found = search(replay, list(mistakes.values()), starts)
        else:
            passing = first_passing(replay, starts)
            found = Explanation(passing, []) if passing else None
        if found is None:
            self._vain[family(fault.site)] += 1
            return []
        self._known.append(found)
        return _claims(replay, found)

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
        does = _with_names(found[0].does, weights, site)
        return Claim(
            _owner(site, weights), found[0].cause, does, "", found[0].fix, None, weights=weights
        )

    def _audited(self, replay: ModuleReplay) -> list[Mistake]:
        """Make one mistake of the differences in this module that have one description."""
        site = replay.subject.site
        own = {f"{site}.{name}" for name, _ in replay.subject.module.named_parameters()}
        groups: dict[tuple[str, str], list[Difference]] = defaultdict(list)
        for difference in self._differences:
            if difference.weight in own and difference.rebuild:
                groups[difference.cause, difference.does].append(difference)
        mistakes = []
        for (cause, does), group in groups.items():
            weights = tuple(difference.weight for difference in group)
            rebuilt = {d.weight.removeprefix(f"{site}."): d.rebuild() for d in group if d.rebuild}
            does = _with_names(does, weights, site)
            mistakes.append(
                Mistake(cause, does, "", group[0].fix, partial(_bind, rebuilt), None, weights)
            )
        return mistakes


def _bind(weights: dict[str, Tensor], trial: Trial, _: float) -> None:
    for name, values in weights.items():
        trial.set_weight(name, values)


def _with_names(does: str, weights: tuple[str, ...], site: str) -> str:
    return does.replace("{names}", ", ".join(name.removeprefix(f"{site}.") for name in weights))


def _owner(site: str, weights: tuple[str, ...]) -> str:
    """Name the module that holds the faulty weights if it is one, and else the sublayer."""
    owners = {name.rpartition(".")[0] for name in weights}
    return owners.pop() if len(owners) == 1 else site


def _translate(guesses: Guesses, mistakes: dict[tuple[str, str], Mistake]) -> Guesses:
    return [
        Guess(mistakes[guess.mistake.identity], guess.value)
        for guess in guesses
        if guess.mistake.identity in mistakes
    ]


def _claims(replay: ModuleReplay, explanation: Explanation) -> list[Claim]:
    guesses = explanation.guesses
    identities = {guess.mistake.identity for guess in guesses}
    is_fitted = any(guess.mistake.parameter for guess in guesses)
    claims = []
    for guess in guesses:
        mistake, parameter = guess.mistake, guess.mistake.parameter
        others = [other for other in guesses if other is not guess]
        without = replay.judge(others)
        proof = prove(without, replay.judge(guesses), is_fitted)
        # The explanations that manage without this guess, less what they share with ours.
        rivals = [
            [other for other in rival if other.mistake.identity not in identities]
            for rival in explanation.rivals
            if all(other.mistake.identity != mistake.identity for other in rival)
        ]
        is_contested = any(all(g.mistake.cause != mistake.cause for g in rival) for rival in rivals)
        if is_contested and not mistake.weights and not proof.doubt:
            proof = replace(proof, doubt="another cause fits as well")
        claims.append(
            Claim(
                site=_owner(replay.subject.site, mistake.weights),
                cause=mistake.cause,
                does=guess.does,
                instead=mistake.instead,
                fix=mistake.fix,
                proof=proof,
                fitted=[
                    Fitted(
                        name=parameter.name, candidate=guess.value, reference=parameter.reference
                    )
                ]
                if parameter
                else [],
                rivals=[" and ".join(other.does for other in rival) for rival in rivals if rival],
                weights=mistake.weights,
                rows=replay.telling_rows(guesses, others),
            )
        )
    return claims
