"""Faults in weights that no probe uses, and how far those weights were reached."""

from enum import auto

from maxparity.records.evidence.coverage import Reach
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.remarks import RemarkKind

MOST_INDICES = 100  # of rows, ids or positions, that a remark keeps


class OfWeights(RemarkKind):
    """How far they were reached."""

    UNUSED_WEIGHTS_WRONG = auto()
    ALL_EXERCISED = auto()
    REST_AUDITED = auto()
    EXERCISED_AFTER_THE_FIX = auto()
    LAYOUT_UNREADABLE = auto()
    EVERY_LAYER_ADAPTED = auto()
    ADAPTER_UNCHECKED = auto()
    ADAPTER_UNTRACED = auto()
    ADAPTER_RAISES = auto()
    ADAPTER_COMPUTES = auto()
    LAYERS_UNSEEDED = auto()


class WeightFault(RemarkKind):
    ROWS_DIFFER = auto()
    ROWS_ARE_ZERO = auto()
    ROWS_NOT_FINITE = auto()
    WRONG_AT_IDS = auto()
    WRONG_AT_POSITIONS = auto()
    WRONG_AT_IDS_OR_POSITIONS = auto()
    WRONG_WHEN_STEERED = auto()
    WRONG_IN_EXPERTS = auto()
    WRONG_ACTIVATION_SCALE = auto()
    LAYER_MISSING = auto()
    LAYER_FROM_ANOTHER = auto()
    LAYER_MISNAMED = auto()


def failed_weights(hypotheses: list[Hypothesis]) -> list[Reach]:
    """Give the row of coverage that such faults make, if there are any."""
    sites = [site for hypothesis in hypotheses for site in hypothesis.sites]
    why = OfWeights.UNUSED_WEIGHTS_WRONG.of(sites=sites)
    return [Reach(aspect="weights", state="failed", why=why)] if hypotheses else []
