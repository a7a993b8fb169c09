"""The catalogue of causes, one file a family. Each yields the mistakes that suit a module."""

from maxparity.diagnose.causes import attention, experts, mlp, norm, output, rope
from maxparity.diagnose.mistake import Mistake, Subject

FAMILIES = (norm, mlp, experts, attention, rope, output)


def catalogue(subject: Subject) -> list[Mistake]:
    return [mistake for family in FAMILIES for mistake in family.mistakes(subject)]
