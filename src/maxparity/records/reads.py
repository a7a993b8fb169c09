"""What the user's code took from outside its own snapshot."""

from typing import Literal

from maxparity.records.base import Record

Kind = Literal[
    "content",  # of a file
    "presence",  # whether a path is a file, a folder or neither, and where it links to
    "listing",  # of a folder
    "module",  # whether an import would find it
    "variable",
    "directory",  # the current one
    "unseen",  # it came from where no key can follow. The name says how
]
Root = Literal["", "model", "imports"]  # what a path is relative to, if not the current directory


class Read(Record):
    kind: Kind
    name: str
    root: Root = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.root}:{self.name}"


class Seen(Record):
    """What one step read."""

    reads: list[Read]
    written: list[str]  # the paths among them that it went on to write


class FirstRead(Record):
    read: Read
    state: str  # when it was first read
    is_written: bool = False  # by that code itself, so it may change during a run


class ReadList(Record):
    """All that one version of that code has been seen to read."""

    items: list[FirstRead]
    epoch: str  # a list that replaces a lost one has a new one, which retires the old keys
