"""A tape: every operation of one call of a sublayer that its input reaches."""

from typing import Literal

from maxparity.records.base import Record
from maxparity.records.taps import Role
from maxparity.records.verdict import Source

TABLES = "tables"  # in place of a probe, for the tape of what no token reaches
Routine = Literal["", "norm", "rope"]


class Operation(Record):
    """One result of one PyTorch operation."""

    place: str  # in the code. It is the same in each layer, each shard and each turn of a loop
    name: str
    parents: list[int]  # earlier operations of the tape
    numbers: list[float] = []  # its scalar operands
    fixed: Literal["", "table", "mask"] = ""  # an operand that the input does not reach
    routine: Routine = ""  # that it is part of, going by the names of the functions around it
    source: Source | None = None
    routine_call: Source | None = None


class ModuleToRecord(Record):
    site: str
    taps: list[str]  # the reference's, whose ops it holds
    ends: dict[Role, str]  # the candidate's taps of its input, its output and its choice of experts
    probes: list[str]
