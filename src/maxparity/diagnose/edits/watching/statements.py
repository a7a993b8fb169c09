"""The statements of a Python file, which are what an edit replaces."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from maxparity.diagnose.edits.watching.scopes import name_of

Function = ast.FunctionDef | ast.AsyncFunctionDef
# Where MAX defines models and layers, and the parts of that which only serve them.
_MODELS = ("/max/pipelines/architectures/", "/max/nn/", "/max/experimental/nn/")
_PLUMBING = ("/nn/kernels", "/nn/layer/", "/nn/kv_cache/", "/nn/comm/", "/nn/module.py", "/nn/_")
_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Expr)


@dataclass(eq=False)
class Statement:
    """A simple statement, the head of an `if` or a `for`, or a parameter's default.

    A `pass` counts if it is in a branch or a loop.
    """

    file: "SourceFile"
    node: ast.stmt | ast.expr
    functions: tuple[Function, ...]  # around it, the outermost first. None if the import runs it
    guards: tuple["Statement", ...]  # the conditions and loops that decide whether it runs
    is_condition: bool = False
    target: ast.expr | None = None  # the loop's variable, or the default's parameter
    branch: "Statement | None" = None  # the condition of the `if` that it is directly under
    before: "Statement | None" = None  # the simple statement just above it
    whole: ast.stmt | None = None  # what goes if it is removed: itself, or its `if`
    # What was seen of it as the port ran:
    scopes: list[Mapping[str, Any]] = field(default_factory=list)  # of a few of its runs
    adapts: bool = False  # it ran inside the weight adapter
    steps: bool = False  # it ran for a batch, once the graph was built
    runs: int = 0
    order: int = 0  # of its first run
    callees: set[Function] = field(default_factory=set)

    @property
    def function(self) -> Function | None:
        return self.functions[-1] if self.functions else None

    @property
    def targets(self) -> list[ast.expr]:
        if isinstance(self.node, ast.Assign):
            return self.node.targets
        if isinstance(self.node, ast.AugAssign | ast.AnnAssign):
            return [self.node.target]
        return [self.target] if self.target else []

    @property
    def value(self) -> ast.expr | None:
        return self.node if isinstance(self.node, ast.expr) else getattr(self.node, "value", None)

    @cached_property
    def comprehensions(self) -> list[ast.comprehension]:
        return [node for node in ast.walk(self.node) if isinstance(node, ast.comprehension)]

    @property
    def given_to(self) -> str:
        """Name what gets its value."""
        if isinstance(self.node, ast.Return) and self.function:
            return self.function.name
        return name_of(self.targets[0]) if self.targets else ""

    @property
    def is_default(self) -> bool:
        return isinstance(self.target, ast.Name) and not hasattr(self.target, "lineno")

    @property
    def has_both_outcomes(self) -> bool:
        """Of a condition, say whether the port has met it both true and false."""
        first = next((own for own in self.file.statements if own.branch is self), None)
        return first is not None and 0 < first.runs < self.runs

    @property
    def is_switched(self) -> bool:
        """Say whether it is under an `if` with no `else`, of which the port meets one outcome."""
        return bool(self.branch and self.branch.whole and not self.branch.has_both_outcomes)

    @property
    def variables(self) -> list[str]:
        """Name those that it stores."""
        nodes = (node for target in self.targets for node in getattr(target, "elts", [target]))
        return [node.id for node in nodes if isinstance(node, ast.Name)]

    @property
    def changes_in_place(self) -> list[str]:
        """Name the variables that it writes into, as `x` in `x[0] = 1` and in `x -= 1`."""
        is_augmented = isinstance(self.node, ast.AugAssign)
        into = [own.value for own in self.targets if isinstance(own, ast.Subscript)]
        nodes = [*into, *(self.targets if is_augmented else [])]
        return [node.id for node in nodes if isinstance(node, ast.Name)]

    def stores(self, name: str) -> bool:
        return name in self.variables


class SourceFile:
    def __init__(self, path: Path, is_own: bool) -> None:
        """`is_own` says that it is the port's, and not MAX's."""
        self.path, self.is_own, self.source = path, is_own, path.read_bytes()
        self._starts = [0, *accumulate(map(len, self.source.splitlines(keepends=True)))]
        self._tree = ast.parse(self.source)
        self.statements = list(self._walk(self._tree.body, (), ()))
        self.at_line = {
            line: statement
            for statement in self.statements
            for line in range(statement.node.lineno, (statement.node.end_lineno or 0) + 1)
        }

    @cached_property
    def calls(self) -> list[ast.Call]:
        return [node for node in ast.walk(self._tree) if isinstance(node, ast.Call)]

    def span(self, node: Any) -> tuple[int, int]:
        """Return where a node starts and ends, in bytes."""
        start = self._starts[node.lineno - 1] + node.col_offset
        return start, self._starts[node.end_lineno - 1] + node.end_col_offset

    def text(self, node: ast.AST) -> str:
        return self.source[slice(*self.span(node))].decode()

    def _walk(
        self,
        body: list[ast.stmt],
        functions: tuple[Function, ...],
        guards: tuple[Statement, ...],
        branch: Statement | None = None,
    ) -> Iterator[Statement]:
        last: Statement | None = None
        for node in body:
            before, last = last, None
            own = partial(Statement, self, functions=functions, guards=guards, branch=branch)
            inner, head = guards, None
            if isinstance(node, Function):
                for name, default in _defaults(node.args):
                    yield own(default, target=ast.Name(name))
                yield from self._walk(node.body, (*functions, node), ())
                continue
            if isinstance(node, ast.If | ast.While):
                yield (head := own(node.test, is_condition=True, whole=_if_alone(node)))
                inner = (*guards, head)
                if isinstance(node.body[-1], ast.Return | ast.Continue):  # it guards the rest
                    guards = inner
            elif isinstance(node, ast.For):
                yield (loop := own(node.iter, target=node.target))
                inner = (*guards, loop)
            elif isinstance(node, ast.Pass) and guards:
                yield own(node)
            elif isinstance(node, _SIMPLE) and node.value and not _is_docstring(node):
                around = branch.whole if branch else None
                is_all = isinstance(around, ast.If) and around.body == [node] and not around.orelse
                yield (last := own(node, before=before, whole=around if is_all else node))
            for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                for block in ("body", "orelse", "finalbody"):
                    yield from self._walk(getattr(holder, block, []), functions, inner, head)


def _if_alone(node: ast.stmt) -> ast.If | None:
    """Return an `if` that has no plain `else`."""
    last = node
    while isinstance(last, ast.If) and len(last.orelse) == 1:
        last = last.orelse[0]
    is_alone = isinstance(last, ast.If) and not last.orelse
    return node if isinstance(node, ast.If) and is_alone else None


def is_of_a_model(file: str) -> bool:
    """Say whether it is one of MAX's files in which a fault may be decided."""
    return any(part in file for part in _MODELS) and not any(part in file for part in _PLUMBING)


def parameters_in(function: Function | None) -> list[str]:
    if function is None:
        return []
    given = function.args
    return [own.arg for own in (*given.posonlyargs, *given.args, *given.kwonlyargs)]


def first_line(function: Function) -> int:
    """As its code object has it."""
    return min(node.lineno for node in (function, *function.decorator_list))


def _defaults(arguments: ast.arguments) -> Iterator[tuple[str, ast.expr]]:
    positional = [*arguments.posonlyargs, *arguments.args]
    for parameter, default in (
        *zip(positional[::-1], arguments.defaults[::-1], strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ):
        if default:
            yield parameter.arg, default


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
