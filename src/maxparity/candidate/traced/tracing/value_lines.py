"""Follows a wrong input of a graph back through the batch code, to the line that made it.

Each statement is watched for the numbers that it reads and those that it makes or changes. The way
back starts at the last to make the input, and goes on while a statement read the wrong number.
"""

import ast
import dataclasses
import linecache
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from max.driver import Buffer
from torch import Tensor

from maxparity.candidate.traced.tracing.program import to_torch
from maxparity.candidate.traced.tracing.sources import Sources, current_stack
from maxparity.graph.numbers import widened
from maxparity.records.graph import Stack
from maxparity.records.verdict import Source
from maxparity.store.dumps.tensors import Array

_LARGEST = 1 << 16  # entries of an array that is followed
_DEEPEST = 8  # containers, one within another, that are looked into
_STOCK = "max/pipelines/architectures/"
_IN_A_HEADER = (ast.expr, ast.withitem)


class _Statement(NamedTuple):
    """Of a compound statement, only its header."""

    line: int
    reads: frozenset[str]  # names, such as `tokens` and `self.offsets`
    names: frozenset[str]  # and those that it assigns


class _Numbers(NamedTuple):
    flat: Array  # a copy
    dtype: str
    owner: object  # holding it keeps its address its own


class _Step(NamedTuple):
    statement: _Statement
    stack: Stack
    read: dict[Hashable, _Numbers]
    made: dict[Hashable, _Numbers]


class ValueLines:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._is_followed = cache(lambda file: sources.is_own(file) or _STOCK in file)
        self._running: dict[FrameType, _Step] = {}
        self._steps: list[_Step] = []  # in the order in which they ended
        self._known: dict[Hashable, _Numbers] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        before = sys.gettrace()
        sys.settrace(self._enter)
        try:
            yield
        finally:
            sys.settrace(before)

    def forget(self) -> None:
        self._steps, self._known = [], {}

    def leading_to(self, wrong: Tensor, at: int, is_stale: bool) -> list[Source]:
        """List the lines that made an input whose entry `at` is wrong, the earliest first."""
        flat, dtype = widened(wrong).flatten().numpy(), str(wrong.dtype).removeprefix("torch.")

        def is_the_input(own: _Numbers) -> bool:
            return own.dtype == dtype and np.array_equal(own.flat, flat)

        def whole(found: dict[Hashable, _Numbers]) -> set[Hashable]:
            """A staging buffer holds the last pass's input, but only until it is filled."""
            kept = (key for key in found if key in self._known and is_the_input(self._known[key]))
            return {key for key in kept if is_the_input(found[key])}

        def is_wrong(own: Array) -> bool:
            if len(own) == len(flat):
                return bool(own[at] == flat[at])
            return bool(flat[at] in own and np.isin(own, flat).all())  # as one request's part is

        wanted = next(filter(None, (whole(step.made) for step in reversed(self._steps))), set())
        chain: list[_Step] = []
        for step in reversed(self._steps):
            if any(key in wanted and is_wrong(own.flat) for key, own in step.made.items()):
                chain.insert(0, step)
                wanted = {key for key, own in step.read.items() if is_wrong(own.flat)}
        if (
            is_stale and not chain
        ):  # it was kept from an earlier pass, so take the first to fetch it
            chain = [step for step in self._steps if whole(step.read)][:1]
        stacks = dict.fromkeys(step.stack for step in chain)
        return [self._sources.from_frame(self._sources.number(own), own[0]) for own in stacks]

    def _enter(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        code = frame.f_code  # a lambda or a generator expression is a part of its statement
        is_followed = self._is_followed(code.co_filename) and not code.co_name.startswith("<")
        return self._step if is_followed else None

    def _step(self, frame: FrameType, event: str, argument: Any) -> Any:
        file, running = frame.f_code.co_filename, self._running.get(frame)
        statement = _statements(file).get(frame.f_lineno) if event == "line" else None
        if running and running.statement != statement:
            found = _named(frame, running.statement.names, in_records=True)
            found |= _numbers(argument if event == "return" else None, "", in_records=True)
            running.made.update({key: own for key, own in found.items() if self._is_new(key, own)})
            self._known |= found
            self._steps.append(self._running.pop(frame))
        if statement and frame not in self._running:
            self._known |= _named(frame, statement.names, in_records=True)
            stack = ((file, statement.line), *current_stack()[1:])
            read = _named(frame, statement.reads, in_records=False)
            self._running[frame] = _Step(statement, stack, read, {})
        return self._step

    def _is_new(self, key: Hashable, own: _Numbers) -> bool:
        return key not in self._known or self._known[key].flat.tobytes() != own.flat.tobytes()


def _named(frame: FrameType, names: frozenset[str], in_records: bool) -> dict[Hashable, _Numbers]:
    """No property is read, since that would run the port's code."""
    found: dict[Hashable, _Numbers] = {}
    for name in names:
        root, *attributes = name.split(".")
        value = frame.f_locals.get(root)
        for attribute in attributes:
            value = _fields(value).get(attribute)
        found |= _numbers(value, (frame, name), in_records)
    return found


def _fields(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value):
        return {own.name: getattr(value, own.name, None) for own in dataclasses.fields(value)}
    return dict(getattr(value, "__dict__", {}))


def _numbers(
    value: Any, name: Hashable, in_records: bool, depth: int = _DEEPEST
) -> dict[Hashable, _Numbers]:
    """An array is known by its memory, which its views share, and a plain number by its name."""
    if isinstance(value, Buffer) and 0 < value.num_elements <= _LARGEST:
        value.stream.synchronize()  # it may be the target of a copy that is still running
        tensor = to_torch(value)
        flat = widened(tensor).flatten().numpy().copy()
        return {(tensor.data_ptr(), len(flat)): _Numbers(flat, value.dtype.name, value)}
    if isinstance(value, np.ndarray) and 0 < value.size <= _LARGEST and value.dtype.kind in "iuf":
        return {(value.ctypes.data, value.size): _Numbers(value.flatten(), value.dtype.name, value)}
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return {name: _Numbers(np.array([value]), "", value)}
    parts: dict[Any, Any] = {}
    if isinstance(value, list | tuple):
        parts = dict(enumerate(value))
    elif in_records and (isinstance(value, dict) or dataclasses.is_dataclass(value)):
        parts = value if isinstance(value, dict) else _fields(value)
    found: dict[Hashable, _Numbers] = {}
    for key, part in parts.items() if depth else ():
        found |= _numbers(part, (name, key), in_records, depth - 1)
    return found


@cache
def _statements(file: str) -> dict[int, _Statement]:
    found: dict[int, _Statement] = {}
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if not isinstance(node, ast.stmt):
            continue
        header = (own for own in ast.iter_child_nodes(node) if isinstance(own, _IN_A_HEADER))
        parts = [part for own in header for part in ast.walk(own) if isinstance(part, ast.expr)]
        named = [part for part in parts if isinstance(part, ast.Name | ast.Attribute)]
        is_update = isinstance(node, ast.AugAssign)
        reads = {part for part in named if is_update or isinstance(part.ctx, ast.Load)}
        for subscript in (part for part in parts if isinstance(part, ast.Subscript)):
            reads.difference_update(ast.walk(subscript.slice))  # an index hands on no value
        statement = _Statement(
            node.lineno, frozenset(map(ast.unparse, reads)), frozenset(map(ast.unparse, named))
        )
        last = max((part.end_lineno or 0 for part in parts), default=node.lineno)
        found |= dict.fromkeys(range(node.lineno, last + 1), statement)
    return found
