"""Follows values back by their names, from the lines of a fault to the lines that decided them.

It only orders the trials, so a name that means two things costs time and nothing else.
"""

import ast
import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from maxparity.diagnose.edits.scopes import name_of
from maxparity.diagnose.edits.statements import Function, Statement

# Distances
TO_ARGUMENT, TO_LOCAL, TO_GUARD, TO_ATTRIBUTE, TO_CALLEE = 0.4, 0.3, 0.4, 0.5, 1.0


class Part(NamedTuple):
    """A keyword argument, or the rest of its statement. One call may set a whole config."""

    statement: Statement
    keyword: str = ""


class DataFlow:
    def __init__(self, statements: Sequence[Statement]) -> None:
        self._nodes: dict[Part, list[ast.AST]] = defaultdict(list)
        self._keywords: dict[Statement, list[Part]] = defaultdict(list)
        self._bodies: dict[Function | None, list[Statement]] = defaultdict(list)
        self._callers: dict[Function, list[Statement]] = defaultdict(list)
        self._locals: dict[tuple[Function | None, str], list[Statement]] = defaultdict(list)
        self._attributes: dict[str, list[Part]] = defaultdict(list)
        self._used: set[str] = set()
        for statement in statements:
            self._index(statement)

    def distances(self, starts: Mapping[Part, float]) -> dict[Part, float]:
        found: dict[Part, float] = {}
        turn = count()
        pending = sorted((distance, next(turn), part) for part, distance in starts.items())
        while pending:
            distance, _, part = heapq.heappop(pending)
            if part not in found:
                found[part] = distance
                for step, earlier in self._behind(part):
                    heapq.heappush(pending, (distance + step, next(turn), earlier))
        return found

    def parts(self, statement: Statement) -> list[Part]:
        return [Part(statement), *self._keywords[statement]]

    def is_unused_attribute(self, name: str) -> bool:
        """Say whether it is at most handed on under the same name."""
        return name not in self._used

    def is_unused_local(self, name: str, at: Statement) -> bool:
        """Say whether nothing reads the value that it has at that statement."""
        body, line = self._bodies[at.function], at.node.lineno
        stores = [own.node.lineno for own in self._locals.get((at.function, name), [])]
        first = max((store for store in stores if store < line), default=0)
        last = min((store for store in stores if store >= line), default=body[-1].node.lineno)
        between = (own for own in body if first < own.node.lineno <= last)
        nodes = (node for own in between for part in self.parts(own) for node in self._nodes[part])
        return not any(isinstance(node, ast.Name) and node.id == name for node in nodes)

    def _index(self, statement: Statement) -> None:
        self._bodies[statement.function].append(statement)
        for callee in statement.callees:
            self._callers[callee].append(statement)
        if statement.function and isinstance(statement.node, ast.Return):
            self._attributes[statement.function.name].append(Part(statement))
        for node in (node for target in statement.targets for node in ast.walk(target)):
            if isinstance(node, ast.Name) and node.id != "self":
                self._locals[statement.function, node.id].append(statement)
            is_local = isinstance(node, ast.Name) and statement.function
            if isinstance(node, ast.expr) and not is_local and (name := name_of(node)):
                self._attributes[name].append(Part(statement))
        if isinstance(statement.node, ast.Expr):  # as in `layers.append(layer)`
            changed = getattr(getattr(statement.value, "func", None), "value", None)
            self._locals[statement.function, name_of(changed)].append(statement)
            self._attributes[name_of(changed)].append(Part(statement))
        if isinstance(statement.node, ast.AugAssign):
            self._note(statement.node.target, Part(statement), "")
        if statement.value:
            given_to = name_of(statement.targets[0]) if statement.targets else ""
            self._note(statement.value, Part(statement), given_to)

    def _note(self, node: ast.AST, part: Part, given_to: str) -> None:
        if isinstance(node, ast.keyword) and node.arg:
            part = Part(part.statement, node.arg)
            self._keywords[part.statement].append(part)
            self._attributes[node.arg].append(part)
            return self._note(node.value, part, node.arg)
        self._nodes[part].append(node)
        name = name_of(node) if isinstance(node, ast.expr) else ""
        function = part.statement.function
        is_handed_in = function and any(own.arg == name for own in _parameters(function))
        if name != given_to and (is_handed_in or not isinstance(node, ast.Name)):
            self._used.add(name)
        for inner in ast.iter_child_nodes(node):
            # `self.norm.shard(...)` is no use of the norm.
            self._note(inner, part, name_of(node.value) if isinstance(node, ast.Attribute) else "")
        return None

    def _behind(self, part: Part) -> Iterator[tuple[float, Part]]:
        statement = part.statement
        yield from ((TO_GUARD, Part(guard)) for guard in statement.guards)
        if not part.keyword:
            yield from ((TO_ARGUMENT, own) for own in self._keywords[statement])
            for callee in statement.callees:
                yield from ((TO_CALLEE, Part(own)) for own in self._bodies[callee])
        for node in self._nodes[part]:
            if isinstance(node, ast.Name) and node.id != "self":
                yield from ((TO_LOCAL, own) for own in self._makers(node.id, statement))
            elif isinstance(node, ast.expr) and (name := name_of(node)):
                yield from ((TO_ATTRIBUTE, own) for own in self._attributes.get(name, []))

    def _makers(self, name: str, reader: Statement) -> Iterator[Part]:
        for function in (*reader.functions, None):
            for own in self._locals.get((function, name), []):
                if own.function is not reader.function or own.node.lineno < reader.node.lineno:
                    yield Part(own)
            if function and any(a.arg == name for a in _parameters(function)):
                for caller in self._callers[function]:
                    by_name = Part(caller, name)
                    yield by_name if by_name in self._keywords[caller] else Part(caller)


def _parameters(function: Function) -> list[ast.arg]:
    return [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]
