"""Finds the line of the port's weight adapter that set each weight."""

import ast
import linecache
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from types import CodeType, FrameType
from typing import Any, NamedTuple

from maxparity.candidate.traced.tracing.sources import Sources
from maxparity.records.graph import AdapterLine

_PLAIN_KEY = (
    ast.Name,
    ast.Constant,
    ast.JoinedStr,
    ast.FormattedValue,
    ast.BinOp,
    ast.Add,
    ast.Load,
)


class AdapterCall(NamedTuple):
    """How MAX called the adapter, less the weights."""

    adapter: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class AdapterLines:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._writes: dict[str, list[tuple[str, int]]] = defaultdict(list)
        self.call: AdapterCall | None = None

    def watched(self, adapter: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(adapter)
        def adapt(*args: Any, **kwargs: Any) -> Any:
            self.call, before = AdapterCall(adapter, args[1:], kwargs), sys.gettrace()
            sys.settrace(self._enter)
            try:
                return adapter(*args, **kwargs)
            finally:
                sys.settrace(before)

        return adapt

    def lines(self) -> list[AdapterLine]:
        """Of the lines that set a weight, the one that sets the fewest is most about that one."""
        counts = Counter(line for lines in self._writes.values() for line in set(lines))
        return [
            AdapterLine(
                weight=name,
                source=self._sources.number((min(lines[::-1], key=counts.__getitem__),)),
            )
            for name, lines in self._writes.items()
        ]

    def _enter(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        if not self._sources.is_own(file := frame.f_code.co_filename):
            return None
        self._writes[""] = self._writes[""] or [(file, frame.f_code.co_firstlineno)]
        return self._step

    def _step(self, frame: FrameType, event: str, _argument: Any) -> Any:
        file, line = frame.f_code.co_filename, frame.f_lineno
        for key in _keys_by_line(file).get(line, []) if event == "line" else []:
            with suppress(NameError, TypeError, ValueError):
                if isinstance(name := eval(key, frame.f_globals, frame.f_locals), str):
                    self._writes[name].append((file, line))
        return self._step


@cache
def _keys_by_line(file: str) -> dict[int, list[CodeType]]:
    """Compile the key of each `weights[key] = ...`, if computing it again can change nothing."""
    keys = defaultdict(list)
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            while isinstance(node.value, ast.Subscript):  # as in `weights[key][3] = 0`
                node = node.value
            if all(isinstance(part, _PLAIN_KEY) for part in ast.walk(node.slice)):
                keys[node.lineno].append(compile(ast.Expression(node.slice), file, "eval"))
    return keys
