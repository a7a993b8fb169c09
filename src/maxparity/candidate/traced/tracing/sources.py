"""The Python lines behind ops, taps and errors, as the port's author knows them."""

import inspect
import linecache
import os
import site
import traceback
from collections.abc import Iterable
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from maxparity.candidate.max_pipeline.pipeline import MaxModel
from maxparity.records.graph import SourceRow, Stack
from maxparity.records.plan import Port
from maxparity.records.verdict import Frame
from maxparity.stacks import callers, from_package, text_at
from maxparity.store.layout import PACKAGE

_MAXPARITY = f"{PACKAGE}{os.sep}"
_ENTRY = inspect.getfile(MaxModel)  # the frames around it are never the port's
_LIBRARIES = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    os.path.dirname(os.__file__),
    "<",
)
_STOCK = "max/pipelines/architectures/"
_from_package = cache(from_package)


def current_stack() -> Stack:
    lines = ((frame.f_code.co_filename, frame.f_lineno) for frame in callers())
    inside = takewhile(lambda line: line[0] != _ENTRY, lines)
    return tuple(line for line in inside if not line[0].startswith(_MAXPARITY))


def is_raised_by_us(error: BaseException) -> bool:
    """Our stand-in for a compiled model raises on purpose what MAX's own would."""
    file = traceback.extract_tb(error.__traceback__)[-1].filename
    is_meant = isinstance(error, ValueError | TypeError | RuntimeError)
    return file.startswith(_MAXPARITY) and (isinstance(error, NotImplementedError) or not is_meant)


class Sources:
    """Numbers each distinct stack."""

    def __init__(self, port: Port | None) -> None:
        self._port = port
        self._numbers: dict[tuple[Stack, Stack], int] = {}
        self._built: dict[int, tuple[Any, Stack]] = {}  # holding a module keeps its id its own

    def note_building(self, module: Any) -> None:
        self._built.setdefault(id(module), (module, current_stack()))

    def here(self, module: Any = None) -> int:
        return self.number(current_stack(), self._built.get(id(module), (None, ()))[1])

    def number(self, stack: Stack, built: Stack = ()) -> int:
        return self._numbers.setdefault((stack, built), len(self._numbers))

    def rows(self) -> list[SourceRow]:
        return [self._row(*stacks) for stacks in self._numbers]

    def stacks(self) -> list[Stack]:
        return [stack for stack, _ in self._numbers]

    def from_frame(self, number: int, frame: tuple[str, int]) -> SourceRow:
        """Describe a stack by that frame or one around it, and by none that it calls."""
        stack, built = list(self._numbers)[number]
        outer, whole = self._row(stack[stack.index(frame) :], built), self._row(stack, built)
        return outer.model_copy(update={"stack": whole.stack, "texts": whole.texts})

    def is_own(self, file: str) -> bool:
        if self._port is None or file.startswith(_MAXPARITY):
            return False
        return file.startswith(str(self._port.source)) or not file.startswith(_LIBRARIES)

    def is_in_port(self, error: BaseException) -> bool:
        return self.is_own(traceback.extract_tb(error.__traceback__)[-1].filename)

    def describe(self, number: int) -> str:
        return self._describe(self._pick(*list(self._numbers)[number]))

    def describe_error(self, error: BaseException) -> str:
        """Give the error, and the last line that led to it: the user's own, if there is one."""
        frames = traceback.extract_tb(error.__traceback__)
        stack = [(frame.filename, frame.lineno or 0) for frame in reversed(frames)]
        message = str(error)
        if isinstance(error, SyntaxError):
            stack.insert(0, (error.filename or "", error.lineno or 0))
            message = error.msg
        if self._port:
            message = message.replace(
                str(self._port.snapshot.parent), str(self._port.source.parent)
            )
        # MAX's own message for a bad op begins with every operand and ends with the reason.
        message = message if len(message) < 400 else f"{message[:120]} ... {message[-260:]}"
        outside = tuple(frame for frame in stack if not frame[0].startswith(_MAXPARITY))
        where = f"\n{self._describe(self._pick(outside, ()))}" if outside else ""
        return f"{type(error).__name__}: {message.strip()}{where}"

    def _describe(self, frame: tuple[str, int]) -> str:
        file, line = frame
        path = file if self.is_own(file) else self._name(file)
        if self._port and Path(file).is_relative_to(home := self._port.snapshot.parent):
            path = str(self._port.source.parent / Path(file).relative_to(home))
        return f"  {path}, line {line}\n    {linecache.getline(file, line).strip()}"

    def _pick(self, stack: Stack, built: Stack) -> tuple[str, int]:
        """A port that only assembles MAX's layers runs no line of its own, but built them."""
        both = (*stack, *built)
        choices: list[Iterable[tuple[str, int]]] = [
            (frame for frame in both if self.is_own(frame[0])),
            (frame for frame in both if _STOCK in frame[0]),
            (frame for frame in stack if "max/graph/" not in frame[0]),
            stack,
        ]
        return next((frame for frames in choices for frame in frames), ("", 0))

    def _row(self, stack: Stack, built: Stack) -> SourceRow:
        file, line = self._pick(stack, built)
        is_shown = self.is_own if self.is_own(file) else lambda name: _STOCK in name
        return SourceRow(
            file=self._name(file),
            line=line,
            text=text_at(file, line),
            stack=[_frame(self._name(name), at) for name, at in stack],
            is_own=self.is_own(file),
            texts=[text_at(name, at) if is_shown(name) else "" for name, at in stack],
        )

    def _name(self, file: str) -> str:
        homes = (self._port.snapshot.parent, self._port.source.parent) if self._port else ()
        return _from_package(file, tuple(map(str, homes)))


@cache
def _frame(file: str, line: int) -> Frame:
    return Frame(file=file, line=line)
