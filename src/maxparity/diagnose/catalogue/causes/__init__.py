"""The catalogue of causes, one file a family. Each yields the mistakes that suit a module."""

from collections.abc import Callable, Iterator

from maxparity.diagnose.catalogue.causes import (
    expert_layouts,
    mixture,
    mlp,
    norm,
    output,
    rotation,
    scores,
    weights,
)
from maxparity.diagnose.catalogue.mistake import Mistake, Suspect, Symptom
from maxparity.diagnose.skipping import Skipped

Family = Callable[[Suspect], Iterator[Mistake]]

# Where a choice or a non-finite value fits several, the earliest is named.
FAMILIES: dict[Symptom, list[Family]] = {
    Symptom.VALUES: [
        m.mistakes for m in (weights, norm, mlp, mixture, expert_layouts, scores, rotation, output)
    ],
    Symptom.CHOICE: [weights.mistakes, mixture.choices],
    Symptom.NON_FINITE: [output.overflows, weights.mistakes],
}


def catalogue(suspect: Suspect, skipped: Skipped) -> list[Mistake]:
    found: list[Mistake] = []
    for family in FAMILIES[suspect.symptom]:
        name = family.__module__.rpartition(".")[2]
        with skipped.if_it_raises(f"the causes of the family '{name}'", suspect.site):
            found += family(suspect)
    return found
