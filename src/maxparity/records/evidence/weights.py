"""What a traced graph shows of the weights that a faulty site reads, and of those it does not."""

from collections.abc import Hashable
from enum import StrEnum, auto

from maxparity.records.base import Record
from maxparity.records.evidence.catalogue import Reproduction
from maxparity.records.evidence.hypothesis import Claim, Observation


class Cut(Record):
    """The indices along one axis that a part has."""

    axis: int  # counted from the end: -1 for columns
    ranges: tuple[tuple[int, int], ...]  # the first few, each by its first and last index
    count: int


class Part(Record):
    weight: str  # by its name within the reference's module
    rank: int
    cuts: tuple[Cut, ...]  # none if it is the whole weight


class Share(Record):
    """What one op reads on one device."""

    device: str
    reads: tuple[Part, ...]
    needs: tuple[Part, ...] = ()  # in their place, if they are wrong


class SplitCause(StrEnum):
    WEIGHT_SPLIT = auto()  # the devices read the wrong parts
    PARTIAL_SUM = auto()  # they read parts, and nothing adds up their results
    SUMMED_COPIES = auto()  # each reads the whole, and their results are added up


class Misread(Claim):
    """The reference reproduces the candidate if it has its weights as the graph reads them."""

    weights: tuple[str, ...] = ()  # by their whole names
    reproduction: Reproduction | None = None

    @property
    def identity(self) -> Hashable:
        return self.model_dump_json(exclude={"weights", "reproduction"})


class WrongSplit(Misread):
    cause: SplitCause
    shares: tuple[Share, ...]


class ScalesUnread(Misread):
    cause: str = "scales_unread"
    scales: tuple[str, ...]  # by the port's names, with * for the layer


class DeviceShares(Observation):
    """How a site's weights are split, where no wrong split was proved."""

    shares: tuple[Share, ...]


class NeverRead(Observation):
    """Tensors of the checkpoint that are bound for a site, and that none of its ops reads."""

    weights: tuple[str, ...]  # by the port's names, with * for the layer
