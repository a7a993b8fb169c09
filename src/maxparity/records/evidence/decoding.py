"""Evidence from stepping a model through its cache and its batches, and to far positions."""

import math
from enum import auto

from maxparity.records.base import Record
from maxparity.records.evidence.graph_inputs import WrongInput
from maxparity.records.evidence.serving import ServingFault, Topic
from maxparity.records.long_context import Played
from maxparity.records.remarks import Remark, RemarkKind
from maxparity.records.serving import Condition, Scenario
from maxparity.records.verdict import Source, VerdictName

# Under these, one request goes on from what an earlier pass left.
_FROM_A_CACHE: tuple[Condition, ...] = ("incremental_decode", "chunked_prefill", "prefix_cache")


class Decoding(RemarkKind):
    LOGITS_AGREE = auto()
    BATCHES_AGREE = auto()
    FIRST_BLOCKS_AGREE = auto()
    LOGITS_OFF = auto()
    MODEL_RAISED = auto()
    LOGITS_TOO_NOISY = auto()
    CACHE_HIT_UNDECIDED = auto()
    FAILS_WHEN_FRESH = auto()
    TOO_LONG_TO_FILL = auto()
    NO_CHUNKED_PREFILL = auto()
    NO_PREFIX_CACHE = auto()
    NO_CACHE_HIT = auto()
    STATE_IS_ROUNDED = auto()
    REFERENCE_DEPENDS_ON_PATH = auto()


class LongContext(RemarkKind):
    FAR_POSITIONS_AGREE = auto()
    WHOLE_PROMPT_AGREES = auto()
    LEAVES_THE_REFERENCE = auto()
    FAR_UNREACHED = auto()
    # Why the far positions were not reached
    NO_WHOLE_PROMPT = auto()
    NOT_TRACED_TO_SKIP = auto()
    FAILS_AT_LENGTH = auto()
    RAISES_AFTER_A_SKIP = auto()
    DIFFERS_AFTER_A_SKIP = auto()
    REFERENCE_CANNOT_SKIP = auto()
    SPAN_HAS_NO_SITE = auto()
    SPAN_TOO_NOISY = auto()


class Miss(Record):
    """The first logits of a scenario that are outside the noise."""

    request: int
    step: int  # 0 in prefill
    position: int
    error: float
    limit: float
    raised: str | None = None  # the model raised this in place of giving logits

    @property
    def excess(self) -> float:
        return self.error / self.limit if self.limit else math.inf

    def within(self, scenario: Scenario) -> Remark:
        if self.raised:
            return Decoding.MODEL_RAISED.of(error=self.raised)
        probe = scenario.requests[self.request].probe
        return Decoding.LOGITS_OFF.of(
            probe=probe, step=self.step, position=self.position, error=self.error, limit=self.limit
        )


class Origin(Record):
    """Where the tapped model first goes wrong in a scenario."""

    site: str
    error: float | None  # None if other token ids reached the embedding


class DecodingFailure(ServingFault):
    scenario: Scenario
    miss: Miss
    shortest: Scenario
    shortest_miss: Miss
    tapped_agrees: bool | None = None  # whether the tapped model fails as well
    origin: Origin | None = None
    wrong_inputs: list[WrongInput] | None = None  # put right, they mend it. None if unsearched
    used_at: Source | None = None  # the op that first takes one, or else the site's state
    is_mended: bool = False  # by an edit
    also: list[Condition] = []  # the later conditions that show the same fault

    @property
    def verdict(self) -> VerdictName:
        """One whole prompt involves no state, unless the model was fed other inputs."""
        is_misfed = self.wrong_inputs or (self.origin is not None and self.origin.error is None)
        return "graph" if self.topic == "teacher_forced" and not is_misfed else "decode_state"

    @property
    def conditions(self) -> list[Condition]:
        return [self.scenario.condition, *self.also]

    def is_one_fault_with(self, other: "DecodingFailure") -> bool:
        """The same lines make the same inputs wrong, or one site fails to go on from its cache."""
        if self.wrong_inputs or other.wrong_inputs:
            own, others = ([w.place for w in f.wrong_inputs or []] for f in (self, other))
            return own == others
        continues = {self.topic, other.topic} <= set(_FROM_A_CACHE)
        return continues and bool(self.sites) and self.sites == other.sites

    @property
    def explains(self) -> bool:
        return self.repeats and (self.is_mended or self.verdict == "decode_state")

    @property
    def is_non_finite(self) -> bool:
        return self.miss.error == math.inf and not self.miss.raised


class FarFault(ServingFault):
    """The first span at which the candidate leaves the reference."""

    cause: str = "long_context"
    topic: Topic = "long_context"
    played: Played
    agrees_until: int  # the last position that agreed
    error: float = 0
    limit: float = 0
    angle: float | None = None  # radians by which the rotation is off, if that is past rounding
    is_declared: bool = False  # the exact evaluation agrees

    @property
    def verdict(self) -> VerdictName:
        return "decode_state" if self.played.wrong_input else "graph"

    @property
    def is_non_finite(self) -> bool:
        return self.error == math.inf
