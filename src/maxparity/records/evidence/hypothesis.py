"""The one form in which every search and check says what it found. It holds no sentence."""

import math
from collections.abc import Hashable
from enum import IntEnum, StrEnum, auto
from typing import Any, ClassVar, Self

from pydantic import ModelWrapValidatorHandler, SerializeAsAny, computed_field, model_validator

from maxparity.records.base import Record
from maxparity.records.verdict import Figure, Source


class Fact(Record):
    """It is stored with the name of its class, so a field may hold any subclass."""

    classes: ClassVar[dict[str, type["Fact"]]] = {}

    def __init_subclass__(cls) -> None:
        if Fact.classes.setdefault(cls.__name__, cls) is not cls:
            raise TypeError(f"Two facts are named {cls.__name__}.")

    @computed_field
    def fact(self) -> str:
        return type(self).__name__

    @model_validator(mode="wrap")
    @classmethod
    def _as_named(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> "Fact":
        if isinstance(data, dict) and data.get("fact", cls.__name__) != cls.__name__:
            return Fact.classes[data["fact"]].model_validate(data)
        return validate(data)


class Observation(Fact):
    """Something that was seen, and that decides nothing."""


class Claim(Fact):
    """What is wrong. Most name an intervention: a change with which the two sides agree."""

    cause: str  # as verdict.json names it

    @property
    def explains(self) -> bool:
        """False if it names no intervention, and only says what differs."""
        return True

    @property
    def is_fitted(self) -> bool:
        """Say whether the intervention holds a number that was fitted to the probes."""
        return False

    @property
    def identity(self) -> Hashable:
        """The same for one mistake in any layer."""
        return self.model_dump_json()


class Proof(Record):
    """One measurement, without the intervention and with it. A limit is what noise allows."""

    excess: float = math.inf  # the highest error without it, in limits
    left: float = 0  # the highest error with it, in limits
    typical_left: float = 0  # the same for the median token
    reduction: float = math.inf  # by which it cuts the median error of the tokens that failed
    is_held_out: bool | None = None  # of a fit: whether other tokens tested it than made it


class Reason(StrEnum):
    """Why a claim is not confirmed."""

    NO_PROOF = auto()
    NOT_HELD_OUT = auto()
    NEAR_NOISE = auto()
    ERROR_LEFT = auto()
    RIVAL_CAUSE = auto()
    RIVAL_LINE = auto()
    UNTAPPED = auto()  # about: the modules that ran before the site with no tap
    NOTHING_FINITE = auto()
    DIFFERS_BEFORE = auto()  # about: the probe
    INSUFFICIENT = auto()  # about: the probe
    WIDE_SPAN = auto()
    OTHER_OPERAND = auto()
    TABLE_ELSEWHERE = auto()
    UNRECORDED = auto()
    OTHER_CHANGE = auto()
    EARLIER_REQUESTS = auto()
    UNTESTED_OP = auto()  # about: the ops that the evaluator knows only from their source
    UNCONFIRMED_OP = auto()  # about: the op, which we may compute or call wrongly
    PART_OF_SITE = auto()  # about: the faulty site before, which is no single module


class Doubt(Record):
    reason: Reason
    about: tuple[str, ...] = ()


class Basis(IntEnum):
    """How a line was found, the surest first."""

    ISOLATED = auto()  # its op is wrong when it is compiled or run alone
    DECIDES = auto()  # built again with an edit to it, the port agrees
    HOLDS = auto()  # it alone holds the weight, the number or the function that is wrong
    MENDS = auto()  # with one change to its op, the site agrees on every probe
    NOT_FINITE = auto()  # its op makes the first such value from finite ones
    UNUSED = auto()  # nothing reads what it computes
    READS_BUFFER = auto()  # as NOT_FINITE, but the op also reads what another should have written
    FREQUENCIES = auto()  # RoPE's frequencies first differ there
    DIVERGES = auto()  # the tokens' values first differ there
    KIND = auto()  # its op is of the kind that the cause concerns
    CALL = auto()  # it calls the site's module


class Line(Record):
    """A line of the candidate's that may be the one to edit."""

    source: Source
    basis: Basis
    oddness: float = 0  # of the change that mends: how unlikely it is that someone meant it
    observations: list[SerializeAsAny[Observation]] = []  # shown if this line is

    @property
    def place(self) -> tuple[str, int]:
        return self.source.file, self.source.line


class Search(IntEnum):
    """Who made a claim. Of two that are equally proved, the first here tells the reader more."""

    CHECK = auto()  # a direct test, as of a kernel, a tokenizer or decoding
    CATALOGUE = auto()
    OP_DIFF = auto()
    EDITS = auto()
    REPAIRS = auto()


class Hypothesis(Record):
    """What one search found about one fault.

    With no claim, it only adds lines, doubts or observations to those that others make of its tap.
    With no tap either, its lines are never shown, and only count for others at the same places.
    """

    tap: str = ""  # at which compare saw the fault. With none, it competes with no other
    sites: list[str] = []
    search: Search = Search.CHECK
    claim: SerializeAsAny[Claim] | None = None
    overrules: bool = False  # it shows that the other claims at its tap mistake the fault
    proof: Proof | None = None
    doubts: list[Doubt] = []
    lines: list[Line] = []
    reference_source: Source | None = None
    observations: list[SerializeAsAny[Observation]] = []
    figures: list[Figure] = []
    clearness: float = 0  # of alike hypotheses, the clearest speaks for all
