"""Sites, and the points at which the two sides are compared."""

from typing import Literal

from maxparity.records.base import Record
from maxparity.records.taps import Tap

# outer: the embedding, final norm and head. sublayer: a block's child. inner: anything deeper.
Level = Literal["outer", "block", "sublayer", "inner"]

SPAN = " to "  # between the first and the last of several modules


class Site(Record):
    name: str
    level: Level
    parent: str | None
    has_weights: bool
    experts: int = 0  # how many it routes among


class Point(Record):
    """A tap of the reference, the candidate's tap that matches it, and who computed it."""

    tap: str
    source: str
    first_column: int = 0  # above 0 for a later part of a fused projection
    width: int
    site: str
    glue: bool = False
    untapped: list[str] = []  # modules outside the site that also ran since the previous point


class Match(Record):
    """How a module of the reference was found in the candidate."""

    reference: str
    candidate: str
    how: Literal["map", "name", "weights", "order"]

    @property
    def is_span(self) -> bool:
        """Say whether several of the candidate's modules stand for it."""
        return SPAN in self.candidate


def module_of(tap: str) -> str:
    """Return `layers.0.mlp` for `layers.0.mlp:out` and for `layers.0.mlp#2:in`."""
    return Tap.parse(tap).site
