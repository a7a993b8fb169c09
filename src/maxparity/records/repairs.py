"""A repair: one small change to a traced graph, with which a faulty site agrees."""

from maxparity.records.base import Record
from maxparity.records.verdict import Source

PLAIN = 3  # the most oddness of a change that someone is likely to have meant


class RepairTask(Record):
    finding: int  # its place in the diagnosis
    limits: dict[str, float]  # by the reference's tap. The first is the one that is searched
    probe: str  # on which it is searched


class Repair(Record):
    says: str
    source: Source
    oddness: float
    taps: list[str]  # that it mends on every probe


class Repairs(Record):
    """All that were found for one finding."""

    task: RepairTask
    found: list[Repair]
    is_complete: bool  # else the search ran out of work, and there may be others
    not_finite: Source | None = None  # the op that first gives such a value
    reads_a_buffer: bool = False  # that op does

    @property
    def has_plain(self) -> bool:
        return any(repair.oddness <= PLAIN for repair in self.found)
