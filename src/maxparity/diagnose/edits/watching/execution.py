"""Watches a port's Python while it builds and runs: which statements run, and with what."""

import sys
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from maxparity.candidate.traced.tracing.adapter_lines import AdapterLines
from maxparity.diagnose.edits.watching.scopes import (
    APPLIED,
    RETURNED,
    SET_SO_FAR,
    UNKNOWN,
    Shapes,
    first_items,
    is_number,
)
from maxparity.diagnose.edits.watching.statements import SourceFile, Statement, is_of_a_model
from maxparity.patching import Patches

SCOPES = 6  # that are kept of a statement: those of its first runs, and of its last
_APPLYING = ("__call__", "forward", "shard")
_SHAPED = ("TensorValue", "Tensor", "ndarray")  # asking a `Weight` would add it to the graph


class Execution:
    def __init__(
        self, is_own: Callable[[str], bool], imported: Callable[[], Iterable[ModuleType]]
    ) -> None:
        """`is_own` says which files are the user's, and `imported` lists the port's modules."""
        self._imported = imported
        self._is_own, self._order = is_own, count(1)
        self.shapes: Shapes = {}
        self.is_built = False
        self._files: dict[str, SourceFile | None] = {}
        self._returned: dict[CodeType, set[Any]] = defaultdict(set)
        self._applied: dict[int, Any] = {}
        self._facts = {RETURNED: self._returned, APPLIED: self._applied}

    @property
    def files(self) -> list[SourceFile]:
        return list(filter(None, self._files.values()))

    @property
    def statements(self) -> list[Statement]:
        """Those that ran."""
        return [own for file in self.files for own in file.statements if own.scopes]

    @contextmanager
    def watching(self) -> Iterator[None]:
        with Patches() as patches:
            # Python has room for one tracer.
            patches.set(AdapterLines, "watched", lambda _, adapter: adapter)
            patches.callback(sys.settrace, sys.gettrace())
            sys.settrace(self._enter)
            yield
        self._add_imports()

    def _add_imports(self) -> None:
        """The port's constants and defaults were evaluated once, perhaps before the watch."""
        for module in self._imported():
            if file := self._file(module.__file__ or ""):
                for statement in file.statements:
                    if not statement.functions:
                        statement.scopes = [vars(module)]

    def _file(self, name: str) -> SourceFile | None:
        if name not in self._files:
            is_wanted = name.endswith(".py") and (is_of_a_model(name) or self._is_own(name))
            is_there = is_wanted and Path(name).is_file()
            self._files[name] = SourceFile(Path(name), self._is_own(name)) if is_there else None
        return self._files[name]

    def _statement(self, frame: FrameType) -> Statement | None:
        file = self._file(frame.f_code.co_filename)
        return file.at_line.get(frame.f_lineno) if file else None

    def _enter(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        if not self._file(frame.f_code.co_filename):
            return None
        caller, running = self._caller(frame), None
        is_adapting = bool(caller and caller.adapts) or _takes_a_checkpoint(frame)
        if frame.f_code.co_name in _APPLYING:
            layer = frame.f_locals.get("self")
            self._applied[id(layer)] = layer

        def step(frame: FrameType, event: str, result: Any) -> Any:
            nonlocal running
            if event == "return":
                self._returned[frame.f_code].add(result if is_number(result) else UNKNOWN)
            if event == "line" and (found := self._statement(frame)) and found is not running:
                running = found
                found.adapts |= is_adapting
                found.steps |= self.is_built
                found.runs += 1
                found.order = found.order or next(self._order)
                scope = ChainMap(self._locals(frame), frame.f_globals, self._facts)
                scope.maps.insert(1, first_items(found.comprehensions, scope))
                found.scopes[SCOPES - 1 :] = [scope]
                if caller and found.function:
                    caller.callees.add(found.function)
            return step

        return step

    def _locals(self, frame: FrameType) -> dict[str, Any]:
        """A graph's values can be asked for their types only while it is built."""
        found = dict(frame.f_locals)
        for value in found.values():
            first = value[0] if type(value) in (list, tuple) and value else value
            if type(first).__name__ in _SHAPED and id(value) not in self.shapes:
                with suppress(Exception):  # as while its constructor runs
                    self.shapes[id(value)] = value, f"{first.dtype} {first.shape}"
        if frame.f_code.co_name == "__init__":
            found[SET_SO_FAR] = set(getattr(found.get("self"), "__dict__", ()))
        return found

    def _caller(self, frame: FrameType) -> Statement | None:
        """Hooks and decorators may lie between."""
        outer = frame.f_back
        while outer and not (found := self._statement(outer)):
            outer = outer.f_back
        return found if outer else None


def _takes_a_checkpoint(frame: FrameType) -> bool:
    """MAX calls the adapter that is registered, and a model with towers calls its own."""
    tables = (own for own in frame.f_locals.values() if type(own) is dict and own)
    return any(type(next(iter(own.values()))).__name__.endswith("Weights") for own in tables)
