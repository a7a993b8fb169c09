"""The Python lines behind ops, taps and errors, as the port's author knows them."""

import inspect
import linecache
import os
import site
import traceback
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import dropwhile, takewhile
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from maxparity.candidate.max_pipeline.internals import HOOKED_CALL
from maxparity.candidate.max_pipeline.pipeline import MaxModel
from maxparity.records.graph import SourceRow, Stack
from maxparity.records.plan import Port
from maxparity.records.verdict import Frame, Source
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
_PIPELINES = "max/pipelines/"
_STOCK = f"{_PIPELINES}architectures/"
# These make an op for whoever calls them, and say nothing of the model.
_OPS = ("max/graph/", "max/nn/kernels", "max/experimental/functional", "max/experimental/tensor")
_from_package = cache(from_package)


class _Origin(NamedTuple):
    stack: Stack
    built: Stack = ()  # where the module was built that runs, or is called
    module: type | None = None


def current_stack() -> Stack:
    return _stack_of(_frames())


def _frames() -> Iterator[FrameType]:
    inside = takewhile(lambda frame: frame.f_code.co_filename != _ENTRY, callers())
    return (frame for frame in inside if not frame.f_code.co_filename.startswith(_MAXPARITY))


def _stack_of(frames: Iterable[FrameType]) -> Stack:
    return tuple((frame.f_code.co_filename, frame.f_lineno) for frame in frames)


def is_raised_by_us(error: BaseException) -> bool:
    """Our stand-in for a compiled model raises on purpose what MAX's own would."""
    file = traceback.extract_tb(error.__traceback__)[-1].filename
    is_meant = isinstance(error, ValueError | TypeError | RuntimeError)
    return file.startswith(_MAXPARITY) and (isinstance(error, NotImplementedError) or not is_meant)


class Sources:
    """Numbers each distinct stack."""

    def __init__(self, port: Port | None) -> None:
        self._port = port
        self._numbers: dict[_Origin, int] = {}
        self._built: dict[int, tuple[Any, Stack]] = {}  # holding a module keeps its id its own
        self._built_by_class: dict[type, set[Stack]] = {}
        self._layer_calls: set[Stack] = set()  # of the modules that are no part of a sublayer
        self._around_calls: set[Stack] = set()  # the outer parts of every module's call

    @property
    def classes(self) -> set[type]:
        """Those of the modules that were built or have run, with their bases."""
        ran = {origin.module for origin in self._numbers if origin.module}
        return {base for kind in (*self._built_by_class, *ran) for base in kind.__mro__}

    def note_building(self, module: Any) -> None:
        """Call it from a constructor. A shard counts as built where its original was."""
        if id(module) not in self._built:
            frames = list(_frames())[1:]
            originals = (f.f_locals.get("self") for f in frames if f.f_code.co_name == "shard")
            stack = next(filter(None, map(self._built_at, originals)), _stack_of(frames))
            self._built[id(module)] = module, stack
            self._built_by_class.setdefault(type(module), set()).add(stack)

    def call_of(self, module: Any) -> int:
        """Number the call of a module that has just returned."""
        stack = _stack_of(dropwhile(lambda frame: frame.f_code.co_name == HOOKED_CALL, _frames()))
        if stack not in self._layer_calls:
            self._layer_calls.add(stack)
            self._around_calls.update(stack[at:] for at in range(1, len(stack)))
        return self.number(stack, module)

    def note_parts(self, calls: Iterable[int]) -> None:
        """Those are the calls of a sublayer's parts, such as a router, as their names show."""
        stacks = self.stacks()
        self._layer_calls.difference_update(stacks[number] for number in calls)

    def here(self, module: Any = None) -> int:
        return self.number(current_stack(), module)

    def number(self, stack: Stack, module: Any = None) -> int:
        origin = _Origin(stack, self._built_at(module), None if module is None else type(module))
        return self._numbers.setdefault(origin, len(self._numbers))

    def rows(self) -> list[SourceRow]:
        return [self._row(origin, self._deciding(origin.stack)) for origin in self._numbers]

    def source(self, number: int) -> Source | None:
        origin = list(self._numbers)[number]
        row = self._row(origin, self._deciding(origin.stack))
        return Source.model_validate(row.model_dump()) if row.file else None

    def stacks(self) -> list[Stack]:
        return [origin.stack for origin in self._numbers]

    def from_frame(self, number: int, frame: tuple[str, int]) -> SourceRow:
        """Describe a stack by that frame or one around it, and by none that it calls."""
        origin = list(self._numbers)[number]
        outer = origin.stack[origin.stack.index(frame) :]
        return self._row(origin, self._deciding(outer) or (frame,))

    def is_own(self, file: str) -> bool:
        if self._port is None or not file or file.startswith(_MAXPARITY):
            return False
        return file.startswith(str(self._port.source)) or not file.startswith(_LIBRARIES)

    def is_in_port(self, error: BaseException) -> bool:
        return self.is_own(traceback.extract_tb(error.__traceback__)[-1].filename)

    def describe(self, number: int) -> str:
        origin = list(self._numbers)[number]
        return self._describe(self._pick(origin.stack, origin.built))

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

    def _built_at(self, module: Any) -> Stack:
        """ModuleV3 runs copies, of which only the class tells where they were built."""
        if id(module) in self._built:
            return self._built[id(module)][1]
        stacks = self._built_by_class.get(type(module), set())
        return next(iter(stacks)) if len(stacks) == 1 else ()

    def _deciding(self, stack: Stack) -> Stack:
        """Drop the outer frames that only pass values through, and so decide no op.

        They begin at the call of a layer that calls other modules, as attention and a block do.
        Outside any layer, they are those that ask MAX's pipelines to do the work.
        """
        for at in range(len(stack)):
            if (call := stack[at:]) in self._layer_calls and call in self._around_calls:
                return stack[:at]
        asked = (at for at, (file, _) in enumerate(stack) if _PIPELINES in file)
        return stack[: next(asked, len(stack)) + 1]

    def _pick(self, stack: Stack, built: Stack) -> tuple[str, int]:
        """A port that only assembles MAX's layers runs no line of its own, but built them."""
        choices: list[Iterable[tuple[str, int]]] = [
            (frame for frame in (*stack, *built) if self.is_own(frame[0])),
            (frame for frame in (*stack, *built) if _STOCK in frame[0]),
            (frame for frame in stack if not any(part in frame[0] for part in _OPS)),
            stack,
        ]
        return next((frame for frames in choices for frame in frames), ("", 0))

    def _row(self, origin: _Origin, eligible: Stack) -> SourceRow:
        file, line = self._pick(eligible, self._deciding(origin.built))
        is_shown = self.is_own if self.is_own(file) else lambda name: _STOCK in name
        kind = origin.module
        return SourceRow(
            file=self._name(file),
            line=line,
            text=text_at(file, line),
            stack=[_frame(self._name(name), at) for name, at in origin.stack],
            is_own=self.is_own(file),
            texts=[text_at(name, at) if is_shown(name) else "" for name, at in origin.stack],
            module_class=f"{kind.__module__}.{kind.__name__}" if kind else "",
        )

    def _name(self, file: str) -> str:
        homes = (self._port.snapshot.parent, self._port.source.parent) if self._port else ()
        return _from_package(file, tuple(map(str, homes)))


@cache
def _frame(file: str, line: int) -> Frame:
    return Frame(file=file, line=line)
