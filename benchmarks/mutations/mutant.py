"""One edit to a file of MAX's, and the port that holds it.

An edit to an architecture's own package is made in a whole copy of that package. For a layer that
architectures share, the port holds a copy of the one file, and puts its code in place of MAX's.
"""

import shutil
from enum import StrEnum, auto
from functools import cached_property
from pathlib import Path

from benchmarks.copied_port import ARCHITECTURES, LIBRARIES, STOCK, copy_architecture
from benchmarks.mutations import swapping
from maxparity.records.base import Record
from maxparity.store.digests import digest_value

COPY = "edited.py"
SWAPPING_PORT = """\
from dataclasses import replace
from pathlib import Path

from max.pipelines import SupportedArchitecture
from {stock} import {package} as package

from .swapping import swap

swap("{module}", Path(__file__).with_name("{copy}"))
stock = [found for found in vars(package).values() if isinstance(found, SupportedArchitecture)]
ARCHITECTURES = [replace(found) for found in stock]
"""


class Area(StrEnum):
    FORWARD = auto()
    CONSTRUCTOR = auto()
    CONFIG = auto()
    SHARDING = auto()
    ADAPTER = auto()
    BATCH = auto()


class Kind(StrEnum):
    CONSTANT = auto()  # another number
    FLAG = auto()  # True for False, or the reverse
    OPERATOR = auto()
    ARGUMENTS = auto()  # two are exchanged
    DROPPED = auto()  # a statement is left out
    KEY = auto()  # another config key or attribute is read
    HARD_CODED = auto()  # a literal stands in place of one
    KEYWORD = auto()  # a keyword argument is left out
    CONDITION = auto()  # it is inverted, or compares otherwise
    CHOICE = auto()  # another enum member, function or sharding strategy
    VARIABLE = auto()  # another one is read, such as a stale residual
    STRAY = auto()  # an op that does not belong
    NAME = auto()  # an adapter maps a weight's name wrongly
    REPORTED = auto()  # it is written by hand, after a public report


class Mutant(Record):
    file: str  # from `max/` on
    start: int  # the byte at which `old` begins
    old: str
    new: str
    kind: Kind
    area: Area
    statement: str  # its digest, which a word-for-word twin in another architecture shares
    lines: list[int]  # of the statement in MAX's file. An inserted one has none
    # In the edited file:
    line: int  # where the edit begins
    deciding: list[int]  # the statement's lines or, if it was dropped, those of its neighbours
    function: tuple[int, int]  # its first and last line

    @cached_property
    def name(self):
        return "edit_" + digest_value([self.file, self.start, self.old, self.new])[:10]

    @property
    def swapped(self):
        """Name the module whose code the port replaces, unless the port is a whole copy."""
        if (LIBRARIES / self.file).is_relative_to(ARCHITECTURES):
            return None
        return self.file.removesuffix(".py").replace("/", ".")

    @property
    def file_in_port(self):
        if self.swapped:
            return COPY
        return str(Path(*(LIBRARIES / self.file).relative_to(ARCHITECTURES).parts[1:]))

    def edited(self):
        text = (LIBRARIES / self.file).read_bytes()
        stop = self.start + len(self.old.encode())
        return text[: self.start] + self.new.encode() + text[stop:]

    def write(self, ports, package, is_edited=True):
        """Return the port's folder."""
        folder = ports / self.name
        text = self.edited() if is_edited else (LIBRARIES / self.file).read_bytes()
        if not self.swapped:
            return copy_architecture(package, folder, {self.file_in_port: text.decode()})
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / COPY).write_bytes(text)
        shutil.copy(swapping.__file__, folder)
        source = SWAPPING_PORT.format(stock=STOCK, package=package, module=self.swapped, copy=COPY)
        (folder / "__init__.py").write_text(source)
        return folder


class Counted(Record):
    """A mutant that changes a family's logits, and the right answer for it."""

    family: str
    mutant: Mutant
    verdict: str
    sites: list[str]  # a finding may name these
    first_site: str | None  # and some finding must name this one
    is_on_a_stack: bool  # of an op
