"""The statements of a file, as they are about to run, and how a change to one becomes a mutant."""

import ast
import inspect
import re
import sys
import textwrap
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.copied_port import LIBRARIES
from benchmarks.mutations.mutant import Area, Kind, Mutant
from maxparity.store.digests import digest_value

SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Return, ast.Expr)
SHARDS = re.compile(r"ShardingStrategy|sharding_strategy|\.shard\(|allreduce")
UNKNOWN = object()


class Change(NamedTuple):
    """Replaces some bytes of a file. If it replaces none, it inserts whole lines."""

    kind: Kind
    start: int
    stop: int
    new: str


class SourceFile:
    def __init__(self, name):
        self.name, self._bytes = name, (LIBRARIES / name).read_bytes()
        self.tree = ast.parse(self._bytes)
        self._starts = [0, 0, *accumulate(map(len, [*self._bytes.splitlines(keepends=True), b""]))]

    @cached_property
    def statements(self):
        """Give each line inside a function its statement."""
        functions = (node for node in ast.walk(self.tree) if isinstance(node, ast.FunctionDef))
        found = [Statement(self, node, own) for own in functions for node in _statements(own)]
        return {line: statement for statement in found for line in statement.lines}

    def line_start(self, line):
        return self._starts[line]

    def line_at(self, byte):
        return self._bytes.count(b"\n", 0, byte) + 1

    def start(self, node):
        return self._starts[node.lineno] + node.col_offset

    def stop(self, node):
        return self._starts[node.end_lineno] + node.end_col_offset

    def between(self, start, stop):
        return self._bytes[start:stop].decode()

    def text(self, node):
        return self.between(self.start(node), self.stop(node))

    def replaced(self, kind, node, new):
        return Change(kind, self.start(node), self.stop(node), new)

    def exchanged(self, kind, first, second):
        gap = self.between(self.stop(first), self.start(second))
        new = self.text(second) + gap + self.text(first)
        return Change(kind, self.start(first), self.stop(second), new)

    def inserted(self, kind, code, line, indent):
        start = self.line_start(line)
        return Change(kind, start, start, textwrap.indent(code + "\n", " " * indent))


source_file = cache(SourceFile)


@dataclass(frozen=True)
class Statement:
    file: SourceFile
    node: ast.stmt
    function: ast.FunctionDef | None = None

    @property
    def lines(self):
        return _lines(self.node)

    @property
    def digest(self):
        name = self.function.name if self.function else ""
        return digest_value([name, ast.unparse(self.node)])[:8]

    def area(self, is_in_a_step):
        file, function = Path(self.file.name).stem, self.function.name if self.function else ""
        if "adapter" in file:
            return Area.ADAPTER
        if is_in_a_step:
            return Area.BATCH
        if "shard" in function or SHARDS.search(ast.unparse(head_of(self.node))):
            return Area.SHARDING
        if "config" in file:
            return Area.CONFIG
        if function in ("__init__", "__post_init__") or file == "model":
            return Area.CONSTRUCTOR
        return Area.FORWARD

    def mutant(self, change, area):
        old, line = self.file.between(change.start, change.stop), self.file.line_at(change.start)
        grown, lines = change.new.count("\n") - old.count("\n"), self.lines
        if not old:
            lines, deciding = [], range(line, line + grown)
        elif change.kind == Kind.DROPPED:
            deciding = [n + grown if n > line else n for n in self._neighbours()]
            deciding += [line] if change.new else []  # a `pass` stands in its place
        else:
            deciding = range(lines.start, lines.stop + grown)
        around = self.function or self.node
        return Mutant(
            file=self.file.name,
            start=change.start,
            old=old,
            new=change.new,
            kind=change.kind,
            area=area,
            statement=self.digest,
            lines=list(lines),
            line=line,
            deciding=sorted(set(deciding)),
            function=(around.lineno, around.end_lineno + grown),
        )

    def _neighbours(self):
        """List the lines of the statements on both sides, and of the next to read its result."""
        every = _statements(self.function)
        at, written = every.index(self.node), _names(self.node, ast.Store)
        readers = (own for own in every[at + 1 :] if written & _names(head_of(own), ast.Load))
        near = [*every[:at][-1:], *every[at + 1 : at + 2], *islice(readers, 1)]
        return [line for node in near for line in _lines(node)]


def head_of(node):
    """Leave out the body of a compound statement."""
    if isinstance(node, ast.If):
        return node.test
    return node.iter if isinstance(node, ast.For) else node


def _lines(node):
    return range(node.lineno, head_of(node).end_lineno + 1)


def _statements(function):
    found = (node for node in ast.walk(function) if isinstance(node, (*SIMPLE, ast.If, ast.For)))
    return sorted(found, key=lambda node: node.lineno)


def _names(node, use):
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, use)}


class Scope:
    """What the names of a statement hold just before it runs."""

    def __init__(self, frame):
        self.locals, self.globals = dict(frame.f_locals), frame.f_globals

    def value(self, node):
        """Return UNKNOWN where finding out would run the port's code."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.locals.get(name, self.globals.get(name, UNKNOWN))
        owner, key = lookup_in(node)
        return members(self.value(owner)).get(key, UNKNOWN) if owner else UNKNOWN


def lookup_in(node):
    """Return the owner and the key in `a.b`, `a["b"]`, `a.get("b")` or `getattr(a, "b")`."""
    match node:
        case (
            ast.Attribute(owner, key)
            | ast.Subscript(owner, ast.Constant(str(key)))
            | ast.Call(ast.Attribute(owner, "get"), [ast.Constant(str(key)), *_])
            | ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(key)), *_])
        ):
            return owner, key
    return None, None


def members(owner):
    if isinstance(owner, dict):
        return owner
    if inspect.isclass(owner):
        return dict(inspect.getmembers_static(owner))
    return getattr(owner, "__dict__", {})


@contextmanager
def watching(name_of, visit):
    """Call `visit(statement, scope)` as each statement first runs.

    `name_of` gives a path its name from `max/` on, or None if that file is not to be edited.
    """
    monitoring, seen = sys.monitoring, set()

    def on_line(code, line):
        name = name_of(code.co_filename)
        statement = source_file(name).statements.get(line) if name else None
        if statement and statement not in seen:
            seen.add(statement)
            visit(statement, Scope(inspect.currentframe().f_back))
        return monitoring.DISABLE

    tool = monitoring.COVERAGE_ID
    monitoring.use_tool_id(tool, "mutations")
    monitoring.register_callback(tool, monitoring.events.LINE, on_line)
    monitoring.set_events(tool, monitoring.events.LINE)
    monitoring.restart_events()
    try:
        yield
    finally:
        monitoring.set_events(tool, monitoring.events.NO_EVENTS)
        monitoring.free_tool_id(tool)
