"""Edits that pass what a call leaves to a default, or leave to it what the call passes."""

import ast
import inspect
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import Enum
from functools import partial
from itertools import starmap
from typing import Any

from maxparity.diagnose.edits.proposing.choices import alike_names, choices_of
from maxparity.diagnose.edits.proposing.proposals import (
    Context,
    Expression,
    Proposal,
    Values,
    is_literal,
    parameters_of,
    readable,
    values_of,
)
from maxparity.diagnose.edits.proposing.rewriting import Rewriter
from maxparity.diagnose.edits.proposing.values import can_replace, formulas, one_for_each_value
from maxparity.diagnose.edits.watching.data_flow import Part
from maxparity.diagnose.edits.watching.scopes import (
    ALIKE,
    SMALL,
    Read,
    is_scalar,
    likeness,
    name_of,
)
from maxparity.diagnose.edits.watching.statements import Statement
from maxparity.records.evidence.edits import NoPatch


def other_keywords(own: Expression, context: Context) -> Iterator[Proposal]:
    if not isinstance(call := own.node, ast.Call):
        return
    passed = {keyword.arg: keyword for keyword in call.keywords}
    for at, parameter in enumerate(parameters_of(call, own.part.statement)):
        if parameter.default is parameter.empty or at < len(call.args):
            continue
        if keyword := passed.get(parameter.name):
            statement = own.part.statement
            switched = list(_switched_off(statement, keyword, parameter))
            yield from switched or _left_out(statement, call, keyword, parameter, context)
        else:
            found = list(_for_parameter(own, call, parameter, context))
            yield from one_for_each_value(found, context)


def _for_parameter(
    own: Expression, call: ast.Call, parameter: inspect.Parameter, context: Context
) -> Iterable[Proposal]:
    name, statement = parameter.name, own.part.statement
    is_made = type(parameter.default).__module__ == "dataclasses"  # by a factory, so mostly empty
    defaults = (None if is_made else parameter.default,) * len(statement.scopes)

    def passing(text: str, oddness: float, values: Values, read: Read | None = None) -> Proposal:
        return Proposal(
            own.part,
            call,
            partial(Rewriter.add_keyword, call=call, name=name, text=text),
            oddness,
            new=f"{name}={text}",
            given_to=name,
            values=values if is_scalar(values[0]) else (),
            names=(read.name,) if read else (),
        )

    for read, values in readable(statement):
        fit = likeness(read.name, name)
        is_known = context.is_right(values) and can_replace(defaults, values, 1, True)
        is_known &= fit > 0 or context.is_wrong(defaults)
        is_known |= type(values[0]) is float and context.makes_up(defaults, values)
        is_unused = context.is_unused(read, values[0], statement)
        is_its_own = not (read.depth or is_scalar(values[0])) and (fit == 1 or (fit and is_unused))
        if is_known or is_its_own or (fit and can_replace(defaults, values, fit, True)):
            oddness = 5 + 0.2 * read.depth - 3.5 * fit**2 - 1.5 * is_known
            yield passing(read.text, oddness - is_unused, values, read)
        if name == "out" and is_unused and hasattr(type(values[0]), "to_numpy"):
            yield passing(f"{read.text}.to_numpy()", 1.5, values, read)  # a buffer to be filled
    is_suspect = context.is_wrong(defaults) or context.fit_to_cause(name) >= ALIKE
    if is_suspect or type(defaults[0]) is float:
        yield from starmap(passing, formulas(statement, name, defaults, context))
    if is_suspect:
        for number in filter(lambda x: context.is_right((x,)), context.clues.stated):
            is_whole = number.is_integer() and type(defaults[0]) is not float
            value = int(number) if is_whole else number
            stated = passing(repr(value), 3.5, (value,) * len(defaults))
            yield replace(stated, no_patch=NoPatch.STATED)
    for node in _passed_elsewhere(call, name, statement):
        values = values_of(node, statement)
        if is_literal(node) and values != defaults:
            yield passing(statement.file.text(node), 2, values)
    others: dict[str, Any] = {}
    if isinstance(default := parameter.default, bool):
        others = {repr(not default): not default}
    elif type(default) is int and abs(default) <= SMALL:
        others = {repr(other): other for other in (-1, 0, 1)}
    elif isinstance(default, float):
        others = {"0.0": 0.0, "1.0": 1.0}
    elif isinstance(default, Enum) and (kind := type(default).__name__) in statement.scopes[0]:
        others = {f"{kind}.{n}": type(default)[n] for n in choices_of(type(default), default.name)}
    elif isinstance(default, str):
        others = {json.dumps(other): other for other in alike_names(default)}
    for text, value in others.items():
        if value != default:
            yield passing(text, 3 if isinstance(value, bool) else 3.5, (value,) * len(defaults))


def _passed_elsewhere(call: ast.Call, name: str, statement: Statement) -> Iterator[ast.expr]:
    """Yield what the file's other calls of that function give the parameter."""
    for other in (own for own in statement.file.calls if _callee(own) == _callee(call)):
        yield from (keyword.value for keyword in other.keywords if keyword.arg == name)


def _callee(call: ast.Call) -> str:
    return name_of(call.args[0] if name_of(call.func) == "partial" and call.args else call.func)


def _switched_off(
    statement: Statement, keyword: ast.keyword, parameter: inspect.Parameter
) -> Iterator[Proposal]:
    """Where the config has a flag for an optional part, the part must follow it and not just go."""
    name = parameter.name
    own = Expression(keyword.value, Part(statement, name), name)
    for read, values in readable(statement) if parameter.default is None else ():
        if all(value is False for value in values) and likeness(read.name, name) >= ALIKE:
            text = f"{own.text} if {read.text} else None"
            if not isinstance(keyword.value, ast.IfExp):  # else its own condition is wrong
                yield own.replaced(text, 2.5 + 0.2 * read.depth, names=(read.name,))


def _left_out(
    statement: Statement,
    call: ast.Call,
    keyword: ast.keyword,
    parameter: inspect.Parameter,
    context: Context,
) -> Iterator[Proposal]:
    """The default is the edit's value, so that a key of that value is moved in the proof."""
    name, default = parameter.name, parameter.default
    # An optional part that the cause concerns may be one that this layer should not have.
    is_suspect = default is None and context.fit_to_cause(name) >= 0.5
    if isinstance(keyword.value, ast.IfExp):  # to leave it out would lose its other branch
        return
    if is_suspect or likeness(name, name_of(keyword.value)) < 1:
        yield Proposal(
            Part(statement, name),
            keyword.value,
            partial(Rewriter.drop_keyword, call=call, name=name),
            3.8 if is_suspect or is_literal(keyword.value) else 5.3,
            old=statement.file.text(keyword),
            given_to=name,
            values=(default,) if is_scalar(default) else (),
            bypasses=not (is_suspect or is_literal(keyword.value)),
        )
