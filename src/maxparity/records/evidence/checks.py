"""What the checks of whole dumps find, apart from the causes of faults."""

from enum import auto

from maxparity.records.evidence.hypothesis import Observation
from maxparity.records.remarks import RemarkKind
from maxparity.records.verdict import Source


class OfLayers(RemarkKind):
    """How a dump's layers compare, or why that is not known."""

    EXTENT = auto()
    LAYERS_AGREE = auto()
    LAYERS_DIFFER = auto()
    NOTHING_TO_REPLAY = auto()
    NOTHING_WITHOUT_A_COMPILE = auto()
    SETTLED_BY_THE_COMPILE = auto()
    OPS_UNKNOWN = auto()
    NO_NOISE_FLOOR = auto()
    DUMP_SPOILT = auto()
    TOO_FEW_MATCHED = auto()
    LOGITS_UNMATCHED = auto()
    SITES_TOO_NOISY = auto()
    TOO_MANY_FLIPS = auto()
    ONLY_LOGITS_DIFFER = auto()
    PADDING_WINS = auto()
    HIDDEN_BY_ROUNDING = auto()
    CAPS_UNREACHED = auto()
    TWO_RESULTS = auto()
    MAX_CHECK_FIRES = auto()
    MAX_NAMES_OP = auto()
    MAX_NAMES_LINE = auto()


class OfBaseline(RemarkKind):
    """How the candidate compares with a MAX reference or a stored one."""

    BASELINE_UNMATCHED = auto()
    BASELINE_DIFFERS = auto()
    BASELINE_SHARES_THE_FAULT = auto()
    ONLY_A_BASELINE = auto()


class OfOwner(RemarkKind):
    """What points at MAX, and away from the port."""

    STOCK_ARCHITECTURE = auto()
    CONTROL_FAILS_THERE = auto()
    ONLY_WHEN_COMPILED = auto()


class CheckFault(RemarkKind):
    UNREPEATABLE = auto()
    FIRST_DIFFERENCE = auto()  # of two dumps that cannot be replayed
    FALSE_CLIFF = auto()
    NAN_CHECK = auto()
    UNINITIALIZED_READ_CHECK = auto()
    REFERENCE_PROBLEM = auto()
    COMPARATOR_PROBLEM = auto()


class MatchedByOrder(Observation):
    site: str
    candidate: str


class Isolated(Observation):
    """The search for the op that MAX compiles to something else than the evaluator computes."""

    tap: str
    site: str
    ops: int | None  # None if they could not be compiled apart
    op: str | None = None  # the one that is wrong
    error: float = 0
    limit: float = 0
    source: Source | None = None
