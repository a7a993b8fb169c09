"""Edits that add a step: with what the port has and never uses, or with what the reference does."""

import ast
import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from maxparity.diagnose.edits.proposing.proposals import Context, Expression, Proposal, readable
from maxparity.diagnose.edits.proposing.rewriting import Rewriter
from maxparity.diagnose.edits.watching.data_flow import Part
from maxparity.diagnose.edits.watching.scopes import (
    ALIKE,
    TENSORS,
    Read,
    is_number,
    kind_of,
    likeness,
)
from maxparity.diagnose.edits.watching.statements import Statement

# By a verb of the diff of operations: how a port does that with the number `n`.
_WITH_A_NUMBER = {
    "clamp": ("{ops}.min({x}, {n})", "{ops}.min({ops}.max({x}, -{n}), {n})"),
    "tanh": ("{ops}.tanh({x} / {n}) * {n}",),
}


class _Step(NamedTuple):
    text: str
    oddness: float
    name: str  # that it reads


def missing_steps(statement: Statement, context: Context) -> Iterator[Proposal]:
    """A step goes before a statement that reads a tensor, or around the value that is returned."""
    node, part = statement.node, Part(statement)
    if not statement.function or isinstance(node, ast.expr):
        return
    read = {own.id for own in ast.walk(node) if isinstance(own, ast.Name)}
    for own, values in readable(statement):
        is_of_floats = "float" in context.shape_of(values[0]).lower()
        if own.text in read and kind_of(values[0]) in TENSORS and is_of_floats:
            for step in _steps(own.text, statement, context):
                text = f"{own.text} = {step.text}"
                rewrite = partial(Rewriter.precede_with, text=text)
                yield Proposal(part, node, rewrite, step.oddness, new=text, names=(step.name,))
    if isinstance(node, ast.Return) and isinstance(node.value, ast.Call):
        returned = Expression(node.value, part, "")
        for step in _steps(returned.text, statement, context):
            yield returned.replaced(step.text, step.oddness + 0.3, names=(step.name,))


def _steps(x: str, statement: Statement, context: Context) -> Iterator[_Step]:
    scope, lacking = statement.scopes[0], context.clues.lacking
    ops = next((name for name in ("ops", "F") if name in scope), None)
    for verb in lacking:
        if ops and hasattr(scope[ops], verb):
            yield _Step(f"{ops}.{verb}({x})", 3, verb)
    for read, values in readable(statement):
        is_unused, kind = context.is_unused(read, values[0], statement), kind_of(values[0])
        oddness = 0.2 * read.depth - likeness(read.name, x)
        if kind == "layer" and read.text != "self":
            is_unused |= read.name in lacking
            arguments = ", ".join([x, *_further_arguments(values[0], statement)])
            yield _Step(
                f"{read.text}({arguments})", oddness + (2.3 if is_unused else 4.5), read.name
            )
        elif kind in ("tensor", "weight") and is_unused and read.text != x:
            yield _Step(f"{x} + {read.text}", oddness + 3, read.name)
            yield _Step(f"{x} * {read.text}", oddness + 3.2, read.name)
        elif is_number(values[0]) and abs(values[0]) not in (0, 1):
            is_right = context.is_right(values)
            if is_right or (is_unused and isinstance(values[0], float) and read.depth < 2):
                oddness += 4.2 - is_right - is_unused
                yield from _with_number(x, read, oddness, ops, lacking if is_right else [])


def _with_number(
    x: str, read: Read, oddness: float, ops: str | None, lacking: list[str]
) -> Iterator[_Step]:
    yield _Step(f"{x} * {read.text}", oddness, read.name)
    yield _Step(f"{x} / {read.text}", oddness + 0.4, read.name)
    for form in (form for verb in lacking if ops for form in _WITH_A_NUMBER.get(verb, ())):
        yield _Step(form.format(ops=ops, x=x, n=read.text), oddness - 0.5, read.name)


def _further_arguments(module: Any, statement: Statement) -> Iterator[str]:
    """Give each other parameter that a module needs the variable of its name, as for a sum."""
    call = getattr(type(module), "forward", None) or type(module).__call__
    for parameter in list(inspect.signature(call).parameters.values())[2:]:
        alike = (r for r, _ in readable(statement) if likeness(r.name, parameter.name) >= ALIKE)
        if parameter.default is parameter.empty and (read := next(alike, None)):
            yield read.text
