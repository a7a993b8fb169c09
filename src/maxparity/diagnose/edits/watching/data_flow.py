"""Follows values back, from the lines of a fault to the lines that decided them.

A variable is followed by its name, and an attribute by its name and its owner's class. That only
orders the trials, so a wrong link costs time and nothing else.
"""

import ast
import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from maxparity.diagnose.edits.watching.scopes import UNKNOWN, name_of, value_of
from maxparity.diagnose.edits.watching.statements import (
    Function,
    SourceFile,
    Statement,
    parameters_in,
)

# The length of a link. One of several alternatives is longer, by this times their logarithm.
TO_LOCAL, TO_GUARD, TO_ARGUMENT, TO_ATTRIBUTE, TO_CALLEE, TO_NAMESAKE = 0.2, 0.3, 0.2, 0.2, 0.6, 1.2
TO_SKIPPED = 0.4  # to a condition that keeps a statement from writing the value
SPREAD = 0.3
_READ_BY = {"sharding_strategy": ("shard",)}  # an attribute, and the methods of MAX's that obey it


class Part(NamedTuple):
    """A keyword argument, or the rest of its statement. One call may set a whole config."""

    statement: Statement
    keyword: str = ""


class _Write(NamedTuple):
    part: Part
    owners: frozenset[type]  # none if they are not known


class DataFlow:
    def __init__(self, statements: Sequence[Statement]) -> None:
        self._nodes: dict[Part, list[ast.AST]] = defaultdict(list)
        self._keywords: dict[Statement, list[Part]] = defaultdict(list)
        self._bodies: dict[Function | None, list[Statement]] = defaultdict(list)
        self._callers: dict[Function, list[Statement]] = defaultdict(list)
        self._locals: dict[tuple[Function | None, str], list[Statement]] = defaultdict(list)
        self._writes: dict[str, list[_Write]] = defaultdict(list)
        self._skipped: dict[tuple[Function | None, str], list[Part]] = defaultdict(list)
        self._read: set[str] = set()
        self._applied: set[tuple[SourceFile, str]] = set()
        self._reached_from: dict[Part, Part | None] = {}
        self.attributes_of: dict[str, set[str]] = defaultdict(set)  # read after a name
        for statement in statements:
            self._index(statement)
        files = dict.fromkeys(statement.file for statement in statements)
        written = [statement for file in files for statement in file.statements]
        for statement in written:  # a branch that this model does not take counts
            if statement.value:
                self._note_uses(statement.value, statement, statement.given_to)
        self._index_skipped([own for own in written if not own.scopes])

    def distances(self, starts: Mapping[Part, float], by_guards: bool = True) -> dict[Part, float]:
        found: dict[Part, float] = {}
        turn = count()
        pending: list[tuple[float, int, Part, Part | None]] = sorted(
            (distance, next(turn), part, None) for part, distance in starts.items()
        )
        while pending:
            distance, _, part, user = heapq.heappop(pending)
            if part not in found:
                found[part] = distance
                self._reached_from.setdefault(part, user)
                links = [
                    (length, [p for p in linked if by_guards or not p.statement.is_condition])
                    for length, linked in self._behind(part)
                ]
                for length, linked in (*links, (TO_SKIPPED, self._skipping(part))):
                    if parts := list(dict.fromkeys(linked)):
                        further = distance + length + SPREAD * math.log(len(parts))
                        for earlier in parts:
                            heapq.heappush(pending, (further, next(turn), earlier, part))
        return found

    def users_of(self, part: Part) -> list[Part]:
        """Follow its value on, the way by which it was first reached."""
        found: list[Part] = []
        while (user := self._reached_from.get(found[-1] if found else part)) and user not in found:
            found.append(user)
        return found

    def parts(self, statement: Statement) -> list[Part]:
        return [Part(statement), *self._keywords[statement]]

    def is_unused_setting(self, name: str) -> bool:
        """Say whether it is at most handed on under its name."""
        return name not in self._read

    def is_unused_layer(self, name: str, file: SourceFile) -> bool:
        """`self.norm.dim` uses no layer."""
        return (file, name) not in self._applied

    def nodes(self, part: Part) -> list[ast.AST]:
        return self._nodes[part]

    def is_read_only_by(self, name: str, reader: Statement) -> bool:
        """Say whether the function computes a variable for that statement alone."""
        others = (own for own in self._bodies[reader.function] if own is not reader)
        return bool(self._locals[reader.function, name]) and not self._reads(others, name)

    def _reads(self, statements: Iterable[Statement], name: str) -> bool:
        nodes = (
            node for own in statements for part in self.parts(own) for node in self._nodes[part]
        )
        return any(isinstance(node, ast.Name) and node.id == name for node in nodes)

    def _index(self, statement: Statement) -> None:
        part, function, node = Part(statement), statement.function, statement.node
        self._bodies[function].append(statement)
        for callee in statement.callees:
            self._callers[callee].append(statement)
        if function and isinstance(node, ast.Return):  # it may be a property
            self._writes[function.name].append(_Write(part, _types(ast.Name("self"), statement)))
        for own in _changed_by(statement):
            if isinstance(own, ast.Name):
                self._locals[function, own.id].append(statement)
            if not (isinstance(own, ast.Name) and function):
                for read in (name_of(own), *_READ_BY.get(name_of(own), ())):
                    self._writes[read].append(_Write(part, _owners(own, statement)))
        if isinstance(node, ast.AugAssign):
            self._note(node.target, part)
        if statement.value:
            self._note(statement.value, part)

    def _index_skipped(self, skipped: list[Statement]) -> None:
        """A function that never ran was skipped by the conditions around its calls."""
        around_calls: dict[str, list[Part]] = defaultdict(list)
        for statement in skipped:
            for call in (own for own in ast.walk(statement.node) if isinstance(own, ast.Call)):
                around_calls[name_of(call.func)] += _last_to_run(statement.guards)
        for statement in skipped:
            function = statement.function
            switches = _last_to_run(statement.guards)
            if function and function not in self._bodies and function.name != "__init__":
                switches = around_calls[function.name]
            for own in _changed_by(statement):
                self._skipped[_variable(own, statement)] += switches

    def _skipping(self, part: Part) -> Iterator[Part]:
        for node in self._nodes[part]:
            if isinstance(node, ast.Name | ast.Attribute):
                yield from self._skipped.get(_variable(node, part.statement), [])

    def _note(self, node: ast.AST, part: Part) -> None:
        self._nodes[part].append(node)
        if isinstance(node, ast.Attribute):
            self.attributes_of[name_of(node.value)].add(node.attr)
        for inner in ast.iter_child_nodes(node):
            if isinstance(node, ast.Call) and isinstance(inner, ast.keyword) and inner.arg:
                self._keywords[part.statement].append(own := Part(part.statement, inner.arg))
                self._writes[inner.arg].append(_Write(own, _built_by(node, part.statement)))
                self._note(inner.value, own)
            else:
                self._note(inner, part)

    def _note_uses(
        self, node: ast.AST, statement: Statement, given_to: str, is_owner: bool = False
    ) -> None:
        name = name_of(node) if isinstance(node, ast.expr) else ""
        is_variable = isinstance(node, ast.Name) and name not in parameters_in(statement.function)
        if name and name != given_to and not is_variable:
            self._read.add(name)
            self._applied.update([] if is_owner else [(statement.file, name)])
        is_owner = isinstance(node, ast.Attribute) and node.attr != "shard"
        for inner in ast.iter_child_nodes(node):
            keyword = node.arg or "" if isinstance(node, ast.keyword) else ""
            if keyword and isinstance(inner, ast.Attribute):  # the callee may apply it
                self._applied.add((statement.file, inner.attr))
            self._note_uses(inner, statement, keyword, is_owner)

    def _behind(self, part: Part) -> Iterator[tuple[float, Iterable[Part]]]:
        statement = part.statement
        yield TO_GUARD, map(Part, statement.guards)
        body = self._bodies[statement.function]
        yield TO_SKIPPED, (Part(own) for own in body if isinstance(own.node, ast.Pass))
        if not part.keyword:
            yield TO_ARGUMENT, self._keywords[statement]
            yield TO_CALLEE, (Part(own) for f in statement.callees for own in self._bodies[f])
        for node in self._nodes[part]:
            if isinstance(node, ast.Name) and node.id != "self":
                yield from ((TO_LOCAL, own) for own in self._makers(node.id, statement))
            elif isinstance(node, ast.expr) and (name := name_of(node)):
                owners, writes = _owners(node, statement), self._writes[name]
                yield TO_ATTRIBUTE, (own.part for own in writes if own.owners & owners)
                yield TO_NAMESAKE, (own.part for own in writes if not (own.owners and owners))

    def _makers(self, name: str, reader: Statement) -> Iterator[Iterable[Part]]:
        for function in (*reader.functions, None):
            own = self._locals[function, name]
            if function is reader.function:
                own = [other for other in own if other.node.lineno < reader.node.lineno]
            yield map(Part, own)
            if function and name in parameters_in(function):
                by_name = (Part(caller, name) for caller in self._callers[function])
                yield (p if p in self._nodes else Part(p.statement) for p in by_name)


def _changed_by(statement: Statement) -> Iterator[ast.expr]:
    changed, node = list(statement.targets), statement.node
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):  # as `layers.append(x)`
        changed += filter(None, [getattr(node.value.func, "value", None)])
    for own in (own for target in changed for own in ast.walk(target)):
        if isinstance(own, ast.expr) and name_of(own) not in ("", "self"):
            yield own


def _variable(node: ast.expr, statement: Statement) -> tuple[Function | None, str]:
    return statement.function if isinstance(node, ast.Name) else None, name_of(node)


def _last_to_run(guards: Sequence[Statement]) -> list[Part]:
    return [Part(own) for own in guards if own.scopes][-1:]


def _types(node: ast.expr, statement: Statement) -> frozenset[type]:
    values = (value_of(node, scope) for scope in statement.scopes)
    return frozenset(type(value) for value in values if value is not UNKNOWN)


def _owners(node: ast.expr, statement: Statement) -> frozenset[type]:
    return _types(node.value, statement) if isinstance(node, ast.Attribute) else frozenset()


def _built_by(call: ast.Call, statement: Statement) -> frozenset[type]:
    """A dataclass has no line that stores its arguments. Any other callee has its own."""
    callee: Any = value_of(call.func, statement.scopes[0])
    if callee is UNKNOWN or callee is dict or name_of(call.func) == "replace":
        return frozenset()
    return frozenset([callee if isinstance(callee, type) else type(callee)])
