"""Tells the user's code from libraries, and says on whose behalf a call is made."""

import os
import sys
from enum import Enum
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from maxparity.store.layout import PACKAGE

_FRAMEWORKS = ("max", "mojo", "transformers", "huggingface_hub")
_VERSIONED = (*_FRAMEWORKS, PACKAGE.name, "torch", "numpy")  # keys hold their versions or sources
_STANDARD = (os.path.dirname(os.__file__) + os.sep, "<")
_IMPORTER = "<frozen importlib._bootstrap"


class Owner(Enum):
    USER = "user"
    STANDARD = "standard"
    LIBRARY = "library"
    FRAMEWORK = "framework"
    MAXPARITY = "maxparity"


class UsersCall(NamedTuple):
    """A call that the user's code made, or had others make."""

    through: frozenset[Owner]  # whose code lies between
    is_import: bool
    function: str  # that the user's code called, if it is written in Python


class Callers:
    def __init__(self, port: Path | None) -> None:
        """`port` is the user's even if it is installed among the libraries."""
        self._port = (f"{port}{os.sep}", str(port)) if port else ("\0", "")
        self._frameworks, self._ours = _folders(_FRAMEWORKS), _folders((PACKAGE.name,))
        self._versioned = _folders(_VERSIONED)
        self.owner = cache(self._owner)

    def request(self, frame: FrameType | None) -> UsersCall | None:
        """Return None if the call in that frame is maxparity's, or is made for nobody's code."""
        through, is_import, function = set[Owner](), False, ""
        while frame and (owner := self.owner(frame.f_code.co_filename)) != Owner.MAXPARITY:
            if owner == Owner.USER:
                return UsersCall(frozenset(through - {Owner.STANDARD}), is_import, function)
            through.add(owner)
            is_import |= frame.f_code.co_filename.startswith(_IMPORTER)
            function, frame = frame.f_code.co_name, frame.f_back
        return None

    def is_versioned(self, path: str) -> bool:
        return path.startswith(self._versioned) or self.owner(path) == Owner.STANDARD

    def _owner(self, file: str) -> Owner:
        if file.startswith(self._ours):
            return Owner.MAXPARITY
        if file.startswith(self._frameworks):
            return Owner.FRAMEWORK
        if file.startswith(self._port[0]) or file == self._port[1]:
            return Owner.USER
        if "site-packages" in file or "dist-packages" in file:
            return Owner.LIBRARY
        return Owner.STANDARD if file.startswith(_STANDARD) else Owner.USER


def is_standard(thing: object) -> bool:
    """Native classes of other packages often claim to be from `builtins` too."""
    module = str(getattr(thing, "__module__", ""))
    listed = getattr(sys.modules.get(module), getattr(thing, "__name__", ""), None)
    return module.partition(".")[0] in sys.stdlib_module_names and listed is thing


@cache
def _folders(packages: tuple[str, ...]) -> tuple[str, ...]:
    specs = filter(None, map(find_spec, packages))
    return tuple(f"{f}{os.sep}" for spec in specs for f in spec.submodule_search_locations or ())
