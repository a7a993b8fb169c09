"""Finds the files that native code reads for the user's, which raises no audit event.

They are the paths that the user's code passes to a library, and the files that get mapped.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
)
from typing import Any

from maxparity.pipeline.workers.callers import Callers, Owner, is_standard

_monitoring: Any = getattr(sys, "monitoring", None)
IS_AVAILABLE = _monitoring is not None  # from Python 3.12
_TOOL = 4  # no debugger, profiler or coverage tool has that number
_LIKE_A_PATH = re.compile(r"\S*/\S+|[\w-]+\.\w+")
_LONGEST_PATH = 4096
_MOST_ITEMS = 1024  # a longer list holds numbers or tokens


class PassedPaths:
    def __init__(self, callers: Callers, note: Callable[[str, bool], None]) -> None:
        """`note` takes each path, and whether the library wrote it."""
        self._callers, self._note = callers, note
        self._pending: dict[str, int | None] = {}  # when each was last written, before the call

    @contextmanager
    def listening(self) -> Iterator[None]:
        callbacks: dict[int, Callable[..., None]] = {}
        if IS_AVAILABLE:
            if _monitoring.get_tool(_TOOL) is None:
                _monitoring.use_tool_id(_TOOL, __name__)
            events = _monitoring.events
            callbacks = {
                events.CALL: self._on_call,
                events.PY_START: self._on_start,
                events.PY_RETURN: self._settle,
            }
        for event, callback in callbacks.items():
            _monitoring.register_callback(_TOOL, event, callback)
        try:
            yield
        finally:
            for event in callbacks:
                _monitoring.register_callback(_TOOL, event, None)
        self._settle()

    def follow(self, code: CodeType) -> None:
        """Only the user's code is instrumented, and the functions that it calls."""
        if IS_AVAILABLE and self._callers.owner(code.co_filename) == Owner.USER:
            events = _monitoring.events
            _monitoring.set_local_events(_TOOL, code, events.CALL | events.PY_RETURN)
            for inner in (item for item in code.co_consts if isinstance(item, CodeType)):
                self.follow(inner)

    def _on_call(self, _: CodeType, __: int, callee: object, first: object) -> None:
        """The event has only the first argument. A function in Python shows all as it starts."""
        self._settle()
        if code := _code_of(callee):
            if self._callers.owner(code.co_filename) not in (Owner.USER, Owner.STANDARD):
                _monitoring.set_local_events(_TOOL, code, _monitoring.events.PY_START)
                self._add(first)
                return
            if isinstance(callee, FunctionType | MethodType | type):
                return
        owner = callee.__objclass__ if type(callee) is MethodDescriptorType else callee
        if not (isinstance(owner, type | BuiltinFunctionType) and is_standard(owner)):
            self._add(first)

    def _on_start(self, *_: object) -> None:
        frame = sys._getframe(1)
        if frame.f_back and self._callers.owner(frame.f_back.f_code.co_filename) == Owner.USER:
            for value in list(frame.f_locals.values()):
                self._add(value)

    def _add(self, value: Any, depth: int = 2) -> None:
        kind = type(value)
        if depth and kind in (list, tuple, dict) and len(value) <= _MOST_ITEMS:
            for item in list(value.values() if kind is dict else value):
                self._add(item, depth - 1)
        elif issubclass(kind, str | bytes | PurePath):
            path = value if kind is bytes else str(value)
            if len(path) < _LONGEST_PATH:
                self._add_path(os.fsdecode(path))

    def _add_path(self, path: str) -> None:
        if os.path.isfile(os.path.join(path, "__init__.mojo")):  # MAX's compiler reads these
            for file in Path(path).rglob("*.mojo"):
                self._note(str(file), False)
        elif os.path.isfile(path) or (_LIKE_A_PATH.fullmatch(path) and path.isprintable()):
            self._pending.setdefault(path, _written_at(path))

    def _settle(self, *_: object) -> None:
        """The user's code runs again, so the call has ended."""
        pending, self._pending = self._pending, {}
        for path, before in list(pending.items()):
            self._note(path, _written_at(path) != before)


def mapped_files() -> set[str]:
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    paths = {line[line.index("/") :] for line in lines if "/" in line}
    return set(filter(os.path.isfile, paths))


def _code_of(callee: Any) -> CodeType | None:
    """Return the Python code that a call starts in, without running any of the callee's."""
    kind = type(callee)
    if kind is MethodType:
        callee = callee.__func__
    elif kind is not FunctionType:
        callee = callee.__init__ if issubclass(kind, type) else kind.__call__
    return callee.__code__ if type(callee) is FunctionType else None


def _written_at(path: str) -> int | None:
    return os.stat(path).st_mtime_ns if os.path.isfile(path) else None
