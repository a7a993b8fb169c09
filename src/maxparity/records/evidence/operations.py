"""Evidence about single operations of the candidate, and about the lines that make them."""

from collections.abc import Hashable
from enum import StrEnum, auto

from pydantic import JsonValue

from maxparity.records.base import Record
from maxparity.records.evidence.hypothesis import Claim, Observation
from maxparity.records.graph import PortClass
from maxparity.records.remarks import RemarkKind
from maxparity.records.verdict import Frame, Source

OPERATION = "operation"
PLAIN = 3  # the most oddness of a change that someone is likely to have meant


class Operand(StrEnum):
    """What an action takes beside the value, if that is no number."""

    NONE = auto()
    TABLE = auto()  # or a weight
    VALUE = auto()  # another of the module's
    OTHER_ORDER = auto()  # of a move, where both sides move the values


class Action(Record):
    """One step of a module, in terms that are the same in PyTorch and in MAX."""

    verb: str  # a key of `VERBS` in diagnose/op_diff/actions.py, or else PyTorch's name for it
    numbers: tuple[float, ...] = ()
    operand: Operand = Operand.NONE


class SpanActions(Record):
    """What only one side does, or does otherwise, between two values that the sides share."""

    reference: tuple[Action, ...]
    candidate: tuple[Action, ...]
    has_other_operand: bool  # both do the same, the candidate to another value that both have
    is_done_elsewhere: bool = False  # one side does nothing here, but has such a step in the module

    @property
    def has_same_steps(self) -> bool:
        """Say whether the sides differ only in their operands, their axes or their order."""
        own, other = ([(a.verb, a.numbers) for a in s] for s in (self.candidate, self.reference))
        return own == other

    @property
    def takes_a_table(self) -> bool:
        """Say whether the reference's step takes a table, which other lines have computed."""
        return any(
            a.verb in ("rotate", "mask") or a.operand == Operand.TABLE for a in self.reference
        )


class Listed(Record):
    action: Action
    at: Frame | None
    differs: bool = False


class Listing(Record):
    """All that one side does in a module."""

    before: list[Listed]  # these do not follow from the span
    span: list[Listed]
    after: list[Listed]


class ConfigNumber(Record):
    """A constant of the reference's that its config states."""

    number: float
    keys: list[str]
    is_unread: bool  # neither a MAX port's files nor MAX's own config name any of those keys


class OperationsDiffer(Claim):
    """With the candidate's values put in after the spans, the reference's module agrees."""

    cause: str = OPERATION
    spans: list[SpanActions]  # one mistake often shows in both the queries and the keys
    reference_lines: list[Source]
    config_numbers: list[ConfigNumber]
    candidate: Listing
    reference: Listing

    @property
    def identity(self) -> Hashable:
        return tuple(self.spans), tuple((at.file, at.line) for at in self.reference_lines[:1])


class ChangeMends(Claim):
    """With one op changed, the candidate's site agrees. The hypothesis's lines say how."""

    cause: str = OPERATION


class EditKind(StrEnum):
    KIND = auto()  # of the op
    VALUE = auto()  # of a constant or an attribute
    OPERANDS = auto()  # two change places
    DROP = auto()
    AXES = auto()  # of the result, in another order


class Edit(Observation):
    """A change to an op of the line, with which the site agrees on every probe."""

    kind: EditKind
    of: str = ""  # the op's kind or the attribute's name. Nothing for a constant
    old: JsonValue = None
    new: JsonValue = None
    is_fitted: bool = False  # `new` only fits the probes: it is a fit's result, or others pass too


class MissingBetween(Observation):
    """Where an operation that the candidate lacks belongs."""

    after: Frame | None  # None if the line shown computes the site's result
    before: Frame | None


class LineNote(StrEnum):
    UNUSED = auto()
    STUB = auto()
    NO_WEIGHT = auto()
    OTHER_FREQUENCIES = auto()


class OnTheLine(Observation):
    note: LineNote


class OfOps(RemarkKind):
    """Lines of evidence about a site's ops."""

    READS_A_BUFFER = auto()  # the op that first gives a value that is not finite
    ADAPTER_LINE = auto()  # that set the weight concerned
    JUDGED_AS_DECLARED = auto()
    ONLY_AS_DECLARED = auto()


class DevicesDiffer(Claim):
    """A module gets other inputs on each device."""

    cause: str = OPERATION
    devices: int
    module: str
    unsummed: str | None  # the site of whose output each holds only a part, if that was proved


class KernelFails(Claim):
    """A Mojo kernel of the port is wrong on the model's own values."""

    cause: str = "kernel"
    op: str
    place: Frame
    fault: str
    inputs: str  # their file, from the store on


class RunsKernel(Observation):
    op: str
    place: Frame
    has_run: bool  # else the port's own PyTorch stood in for it


class OutsideThePort(Observation):
    """No line of the port builds or runs the site."""

    module_class: str  # MAX's, that does
    unbuilt: list[PortClass]


class OnOneDevice(Observation):
    """How a fault of a model on several devices fares when it is traced for one."""

    site: str = ""
    differs: bool | None = None  # None if that could not be judged
    refusal: str = ""
    gpu: int = 0
