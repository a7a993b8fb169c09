"""Faults in weights that no probe uses, and how far those weights were reached."""

from collections.abc import Collection
from enum import auto
from itertools import islice
from typing import Self, SupportsInt

from pydantic import SerializeAsAny

from maxparity.records.base import Record
from maxparity.records.evidence.checks import Symptom
from maxparity.records.evidence.coverage import Reach
from maxparity.records.evidence.hypothesis import Claim, Hypothesis, Observation
from maxparity.records.remarks import RemarkKind

SHOWN = 6  # of a set of indices


class OfWeights(RemarkKind):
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


def failed_weights(hypotheses: list[Hypothesis]) -> list[Reach]:
    """Give the row of coverage that such faults make, if there are any."""
    sites = [site for hypothesis in hypotheses for site in hypothesis.sites]
    why = OfWeights.UNUSED_WEIGHTS_WRONG.of(sites=sites)
    return [Reach(aspect="weights", state="failed", why=why)] if hypotheses else []


class Indices(Record):
    """A set of indices that may be large."""

    count: int
    first: list[int]

    @classmethod
    def of(cls, indices: Collection[SupportsInt]) -> Self:
        return cls(count=len(indices), first=[int(index) for index in islice(indices, SHOWN)])


class WrongRows(Claim):
    """Some rows of a weight, or some experts of a mixture, are not the checkpoint's."""

    weights: list[str]  # the other fields are about the first
    unit: str  # "rows" or "experts"
    total: int
    wrong: Indices


class WrongLookups(Symptom):
    cause: str = "unknown"
    tap: str
    ids: Indices | None = None  # None if any token fails at those positions
    positions: Indices | None = None


class WrongSteered(Symptom):
    tap: str
    error: float
    limit: float
    bad_tokens: int
    tokens: int
    experts: Indices  # in which they fail most often


class AlsoShown(Observation):
    """Forced tokens show the fault that the audit names."""

    claim: SerializeAsAny[Claim]


class WrongActivationScale(Claim):
    cause: str = "activation_scale"
    does: str  # completes "The candidate ..."


class LayerMisplaced(Claim):
    """The adapter mistakes a layer's tensor only in a model of many layers."""

    name: str
    holds: int | None  # the layer whose values it gets
    found_as: str | None
    layers: int
    tensors: int  # that are misplaced
