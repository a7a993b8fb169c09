"""The catalogue of causes, one file a family. Each yields the mistakes that suit a module."""

from maxparity.diagnose.causes import mixture, mlp, norm, output, rotation, scores
from maxparity.diagnose.mistake import Mistake, Subject

FAMILIES = (norm, mlp, mixture, scores, rotation, output)


def catalogue(subject: Subject) -> list[Mistake]:
    return [mistake for family in FAMILIES for mistake in family.mistakes(subject)]
