"""Evidence that the batch code or the cache manager hands the graph a wrong input."""

from enum import StrEnum, auto

from maxparity.records.base import Record
from maxparity.records.verdict import Source


class InputRole(StrEnum):
    """What an input is to the graph, in the order in which they are tried. Each is a cause."""

    TOKEN_IDS = auto()
    POSITIONS = auto()
    ROW_OFFSETS = auto()
    CACHE_LENGTHS = auto()
    PAGE_TABLE = auto()
    FREED_PAGE = auto()  # the table is the cache manager's, and lacks a page that was written
    SEQUENCE_LENGTHS = auto()
    LAST_ROWS = auto()  # whose logits are wanted
    STATE_SLOTS = auto()
    RECURRENT_STATE = auto()
    TOKEN_VALUES = auto()  # any other with a value for each token
    CACHE_SIZES = auto()  # any other that the cache manager makes


class Difference(StrEnum):
    SHAPE = auto()
    ORDER = auto()  # the right rows, given to other requests of the batch
    SHIFT = auto()  # every wrong entry is off by the same amount
    LEFT_OVER = auto()  # a new request's state is not zero
    VALUES = auto()


class WrongInput(Record):
    """An input in the first pass that gets it wrong."""

    role: InputRole
    number: int  # among the graph's inputs
    difference: Difference
    given: list[int | float]  # the first wrong entries, or the shape if that differs
    right: list[int | float]
    is_stale: bool = False  # the pass before got the same
    lines: list[Source] = []  # that made the wrong value, the earliest first

    @property
    def place(self) -> tuple[InputRole, list[tuple[str, int]]]:
        """The same for one fault under any condition."""
        return self.role, [(line.file, line.line) for line in self.lines[:1]]
