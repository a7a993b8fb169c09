"""The catalogue of causes, one file a family. Each yields the mistakes that suit a module."""

from collections.abc import Callable, Iterator

from maxparity.diagnose.catalogue.causes import (
    mixture,
    mlp,
    non_finite,
    norm,
    output,
    rotation,
    router,
    scores,
    weights,
)
from maxparity.diagnose.catalogue.mistake import Mistake, Subject
from maxparity.diagnose.skipping import Skipped

Family = Callable[[Subject], Iterator[Mistake]]

# By symptom. Where a choice or a non-finite value fits several, the earliest is named.
FAMILIES: dict[str, list[Family]] = {
    "values": [m.mistakes for m in (weights, norm, mlp, mixture, scores, rotation, output)],
    "choice": [weights.mistakes, router.mistakes],
    "non_finite": [non_finite.mistakes, weights.mistakes],
}


def catalogue(subject: Subject, skipped: Skipped) -> list[Mistake]:
    found: list[Mistake] = []
    for family in FAMILIES[subject.symptom]:
        name = family.__module__.rpartition(".")[2]
        with skipped.if_it_raises(f"the causes of the family '{name}'", subject.site):
            found += family(subject)
    return found
