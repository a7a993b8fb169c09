"""What the catalogue finds at a faulty tap: a known mistake, or only the shape of the error."""

from collections.abc import Hashable

from maxparity.records.base import Record
from maxparity.records.evidence.hypothesis import Claim, Observation
from maxparity.records.verdict import Fitted, Formula


class Reproduction(Record):
    """The highest relative error of the reference, without a mistake and with it."""

    before: float
    after: float
    tokens: int  # that these were measured on
    is_held_out: bool  # the other tokens served for a fit


class KnownMistake(Claim):
    """A row of the catalogue. Its phrases are data from that table."""

    does: str  # completes "The candidate ..."
    instead: str = ""  # completes "the reference ..."
    fix: str
    fitted: list[Fitted] = []
    weights: tuple[str, ...] = ()  # in which the audit saw it
    rivals: list[list[str]] = []  # the `does` of other mistakes that together fit as well
    reproduction: Reproduction | None = None  # None if it could not be replayed
    is_non_finite: bool = False  # the replay had to turn non-finite in the same elements

    @property
    def is_fitted(self) -> bool:
        return bool(self.fitted)

    @property
    def identity(self) -> Hashable:
        return self.cause, self.does


class Unexplained(Claim):
    """A fault that no known mistake reproduces. Its cause is unknown, routing or non_finite."""

    family: str  # of its site
    is_glue: bool
    untapped: list[str]  # modules that ran just before it with no tap
    probe: str  # this and the next three are of the worst token
    position: int
    error: float
    limit: float
    bad_tokens: int
    tokens: int

    @property
    def explains(self) -> bool:
        return False

    @property
    def identity(self) -> Hashable:
        return self.cause, self.family


class PositionBand(Record):
    first: int
    last: int
    median_error: float


class Spike(Record):
    """A value that towers over its row on one side, and is ordinary on the other."""

    dimension: int
    candidate: float
    reference: float


class ErrorPattern(Observation):
    """How the error of one module is spread over positions, dimensions and heads."""

    bands: list[PositionBand]
    onset: int  # the first position that fails
    is_attention: bool
    width: int
    worst_dimensions: list[int]  # three, or none if there is no error
    worst_share: float  # of the squared error, that those hold
    size_ratio: float  # of the candidate's output to the reference's, at the median token
    spike: Spike | None
    by_head: list[float]  # before the output projection, if the candidate has a tap there


class BoundWeights(Observation):
    """What the audit saw in a site's weights."""

    differences: dict[str, str]  # by weight; each completes "The candidate ..."


class ReferenceCode(Observation):
    """The reference's own functions for what differs."""

    site: str  # whose values they have
    formulas: list[Formula]


class RepeatedCalls(Observation):
    """Some module is called several times in a pass, so a site does not say which call fails."""
