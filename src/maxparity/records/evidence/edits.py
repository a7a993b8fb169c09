"""Evidence from building a port again with one expression changed."""

from enum import StrEnum, auto
from pathlib import Path

from maxparity.records.base import Record
from maxparity.records.evidence.hypothesis import Claim, Observation
from maxparity.records.evidence.operations import OPERATION
from maxparity.records.verdict import Frame, Source


class TextEdit(Record):
    """Other text for one statement of a file. The file itself is never written."""

    path: Path
    start: int  # in bytes
    end: int
    text: str
    function: tuple[str, int] | None  # its name and first line. None if the import runs it

    def applied(self) -> bytes:
        source = self.path.read_bytes()
        return source[: self.start] + self.text.encode() + source[self.end :]


class NoPatch(StrEnum):
    """Why an edit that mends a fault only shows its line."""

    NOT_THE_PORTS = auto()  # its file is MAX's, or lies beside the port
    ONE_BRANCH = auto()  # of its condition ran, so the other is untested
    FALLBACK = auto()  # it turns the default of a flag that the config lacks
    LOOSE_VALUE = auto()  # another value mends the fault as well
    SAME_VALUE = auto()  # other things have the value that it reads
    BY_CHANCE = auto()  # nothing but its value speaks for the setting that it reads
    STATED = auto()  # it writes out a value that the config states
    KEY_MOVED = auto()  # it fails with another value for a key
    SOME_SITES = auto()  # others with the same fault still differ


class Mend(Record):
    """An edit with which a trial passed."""

    edit: TextEdit
    source: Source
    old: str  # the expression, or nothing if one is added
    new: str  # nothing if it is removed
    names: list[str] = []  # that the new expression reads, or is given to
    numbers: list[float] = []  # what it comes to
    rests_on: dict[str, float] = {}  # settings that it does not read, which may make it pass
    diff: str | None = None  # from the port's folder on
    no_patch: NoPatch | None = None
    rivals: list[Frame] = []  # where as plain an edit of another value passed


class EditMends(Claim):
    """Built again with one expression changed, the candidate agrees. Its line says how."""

    cause: str = OPERATION


class ProvedEdit(Observation):
    """With it the candidate agrees on fresh probes, and no other site comes to differ."""

    old: str
    new: str
    patch: str | None = None
    no_patch: NoPatch | None = None
    keys: list[str] = []  # of the config, that were moved
    rivals: list[Frame] = []


class NoEditFound(Observation):
    trials: int
    is_exhausted: bool  # else the time ran out
