"""What the generators of edits are given, and what they return.

An edit's oddness says how unlikely it is that the author meant it and wrote what is there. Below 2,
a name or a number speaks for it. A slip of the pen has 2 to 3, and a guess 4 or more.
"""

import ast
import inspect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

from maxparity.diagnose.edits.proposing.rewriting import Rewrite, Rewriter, insertion, text_edit
from maxparity.diagnose.edits.watching.data_flow import DataFlow, Part
from maxparity.diagnose.edits.watching.scopes import (
    ALIKE,
    APPLIED,
    UNKNOWN,
    Read,
    Shapes,
    is_number,
    is_scalar,
    kind_of,
    likeness,
    name_of,
    reads_in,
    value_of,
)
from maxparity.diagnose.edits.watching.statements import Statement
from maxparity.diagnose.edits.watching.unread import unread_before
from maxparity.records.diagnosis import Clues
from maxparity.records.evidence.edits import NoPatch, TextEdit

Values = tuple[Any, ...]  # of one expression, in each scope that was kept
AS_PLAIN = 0.45  # the difference in oddness up to which two edits are as likely
SLIP = 3.05  # the most oddness of a slip of the pen
NEAR = 2e-3  # between a fitted number and the one that it stands for
_GENERIC = ("x", "xs", "h", "input", "inputs", "value", "name")  # they say nothing of an argument


@dataclass(frozen=True, eq=False)
class Proposal:
    part: Part
    node: ast.expr | ast.stmt  # what it changes
    rewrite: Rewrite | None  # None adds `new` before the statement, or else moves or removes it
    oddness: float
    old: str = ""
    new: str = ""
    given_to: str = ""
    values: Values = ()  # of the new expression, if it is a number, a flag or the like
    names: tuple[str, ...] = ()  # that it reads
    reads_unused: bool = False  # a variable that the port computes for nothing
    reads_spare: bool = False  # a setting that it never uses, or a flag of this very layer
    bypasses: bool = False  # it no longer uses what the port computes for that place
    skips_a_function: bool = False  # whose body may hold the mistake
    no_patch: NoPatch | None = None
    since: Statement | None = None  # the statement before which this one is moved
    others: list["Proposal"] = field(default_factory=list)  # that would build the same graph

    def hands_on(self, other: "Proposal") -> bool:
        """Say whether both give the same value, which may be on its way from one to the other."""
        is_one_step = not (self.old or other.old) and self.new == other.new
        return is_one_step or (bool(self.values) and self.values[0] in other.values)

    @property
    def cuts_off(self) -> bool:
        """Say whether it only leaves something out, which may be right and have a wrong input."""
        keeps_a_part = bool(self.old) and self.new in self.old and not (self.names or self.values)
        return self.skips_a_function or keeps_a_part or not self.new

    @cached_property
    def edit(self) -> TextEdit | None:
        if self.new and not (self.rewrite or self.old):
            return insertion(self.part.statement, self.new)
        try:
            return text_edit(self.part.statement, self.rewrite, self.since)
        except Exception:  # LibCST refuses an edit that would be no Python
            return None

    @property
    def is_named(self) -> bool:
        """Say whether it reads something of the name that it is given to."""
        return any(likeness(name, self.given_to) >= ALIKE for name in self.names)


class Expression(NamedTuple):
    """A node, with where it stands."""

    node: ast.expr
    part: Part
    given_to: str  # the name of the parameter or the variable that gets its value, if one does
    is_condition: bool = False
    is_called: bool = False
    is_owner: bool = False  # of an attribute
    is_a_size: bool = False  # in a call that only gives a tensor another shape
    is_fallback: bool = False  # the default of a key that is looked up

    @property
    def text(self) -> str:
        return self.part.statement.file.text(self.node)

    @property
    def values(self) -> Values:
        return values_of(self.node, self.part.statement)

    def replaced(self, text: str, oddness: float, **more: Any) -> Proposal:
        return Proposal(
            self.part,
            self.node,
            partial(Rewriter.replace, node=self.node, text=text),
            oddness,
            old=self.text,
            new=text,
            given_to=self.given_to,
            **more,
        )


class Context(NamedTuple):
    flow: DataFlow
    clues: Clues
    shapes: Shapes

    def shape_of(self, value: Any) -> str:
        """Return a tensor's type and shape, or nothing if they were not seen."""
        return self.shapes.get(id(value), (None, ""))[1]

    def is_of_floats(self, value: Any) -> bool:
        return "float" in self.shape_of(value).lower()

    def is_unused(self, read: Read, value: Any, at: Statement) -> bool:
        if not read.depth:
            return read.name in unread_before(at)
        is_own = read.text == f"self.{read.name}"
        if kind_of(value).endswith("layer"):
            has_run = id(value) in at.scopes[0].get(APPLIED, ())  # under whatever name
            return is_own and not has_run and self.flow.is_unused_layer(read.name, at.file)
        return (is_own or is_scalar(value)) and self.flow.is_unused_setting(read.name)

    def fit_to_cause(self, name: str) -> float:
        return max((likeness(name, cause) for cause in self.clues.causes), default=0)

    def is_foreign(self, value: Any) -> bool:
        """Say whether it is a fraction that neither the reference's code nor its config holds."""
        known = (0.5, 1, 2, *self.clues.constants, *self.clues.stated)
        return isinstance(value, float) and bool(value) and not _is_among((abs(value),), known, [])

    def is_wrong(self, values: Values) -> bool:
        return _is_among(values, self.clues.wrong, self.clues.right)

    def makes_up(self, old: Values, new: Values) -> bool:
        """Of a site's output, only the ratio of the two sides is known, and 1 is right."""
        pairs = [(a, b) for a, b in zip(old, new, strict=True) if is_number(a) and is_number(b)]
        return 1 in self.clues.right and self.is_wrong(tuple(a / b for a, b in pairs if b))

    def is_right(self, values: Values) -> bool:
        return _is_among(values, self.clues.right, self.clues.wrong)


def values_of(node: ast.expr, statement: Statement) -> Values:
    return tuple(value_of(node, scope) for scope in statement.scopes)


def outcomes(values: Values) -> list[bool | None]:
    """Give each as a condition would take it, or None if that is not known."""
    return [bool(value) if is_scalar(value) else None for value in values]


@lru_cache(maxsize=1)
def readable(statement: Statement) -> list[tuple[Read, Values]]:
    """List what the statement could read in all of its runs."""
    found = (
        (read, values_of(ast.parse(read.text, mode="eval").body, statement))
        for read in reads_in(statement.scopes[0])
    )
    return [(read, values) for read, values in found if not any(v is UNKNOWN for v in values)]


def parameters_of(call: ast.Call, statement: Statement) -> list[inspect.Parameter]:
    """Those of `partial` are the function, and then the function's own."""
    callee, first = value_of(call.func, statement.scopes[0]), []
    if callee is partial and call.args:
        callee = value_of(call.args[0], statement.scopes[0])
        first = [inspect.Parameter("function", inspect.Parameter.POSITIONAL_ONLY)]
    try:
        return [*first, *inspect.signature(callee).parameters.values()]
    except (TypeError, ValueError):
        return []


def expressions(statement: Statement) -> Iterator[Expression]:
    def walk(own: Expression) -> Iterator[Expression]:
        yield own
        node, part = own.node, own.part
        if isinstance(node, ast.Call):
            yield from walk(Expression(node.func, part, own.given_to, is_called=True))
            names = ["" if p.name in _GENERIC else p.name for p in parameters_of(node, statement)]
            if name_of(node.func) in ("int", "float", "bool"):
                names = [own.given_to]
            if key := name_of(node):  # it looks up a setting
                has_default = (
                    not isinstance(node.args[-1], ast.Constant) or node.args[-1].value != key
                )
                for argument in node.args[: len(node.args) - has_default]:
                    yield from walk(Expression(argument, part, ""))
                if has_default:
                    yield from walk(Expression(node.args[-1], part, key, is_fallback=True))
                return
            is_a_size = name_of(node.func) in ("reshape", "rebind", "broadcast_to")
            for at, argument in enumerate(node.args):
                given_to = "".join(names[at : at + 1])
                yield from walk(Expression(argument, part, given_to, is_a_size=is_a_size))
            for keyword in node.keywords:
                inner = Part(statement, keyword.arg) if keyword.arg else part
                yield from walk(
                    Expression(keyword.value, inner, keyword.arg or "", is_a_size=is_a_size)
                )
        elif isinstance(node, ast.IfExp):
            yield from walk(Expression(node.test, part, own.given_to, is_condition=True))
            met = outcomes(values_of(node.test, statement))
            for branch, untaken in ((node.body, {False}), (node.orelse, {True})):
                yield from walk(own._replace(node=branch)) if {*met} != untaken else ()
        elif not isinstance(node, ast.JoinedStr) and not is_literal(node):
            for child in _inner_expressions(node):
                is_owner = isinstance(node, ast.Attribute)
                # In `k_shards = self.k_proj.shard()`, the layer is what the name stands for.
                given_to = own.given_to if is_owner and own.is_called else ""
                yield from walk(
                    Expression(child, part, given_to, is_owner=is_owner, is_a_size=own.is_a_size)
                )

    if statement.value:
        whole = Part(statement)
        yield from walk(
            Expression(statement.value, whole, statement.given_to, statement.is_condition)
        )
    for target in statement.targets:
        for own in ast.walk(target):
            if isinstance(own, ast.Subscript):
                yield from walk(Expression(own.slice, Part(statement), ""))


def is_literal(node: ast.expr) -> bool:
    is_negative = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
    return isinstance(getattr(node, "operand") if is_negative else node, ast.Constant)  # noqa: B009


def _inner_expressions(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _inner_expressions(child)
        elif not isinstance(getattr(child, "ctx", None), ast.Store):
            yield child


def _is_among(values: Values, numbers: Sequence[float], others: Sequence[float]) -> bool:
    """A graph may hold the inverse of the number that was written."""

    def has(listed: Sequence[float], value: float) -> bool:
        return any(math.isclose(value, number, rel_tol=NEAR) for number in listed)

    own = (value for value in values if is_number(value) and value)
    return any(has(numbers, x) or (has(numbers, 1 / x) and not has(others, x)) for x in own)
