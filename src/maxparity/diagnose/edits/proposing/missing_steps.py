"""Edits that add a step: with what the port has and never uses, or with what the reference does."""

import ast
import inspect
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from maxparity.diagnose.edits.proposing.proposals import (
    SLIP,
    Context,
    Expression,
    Proposal,
    readable,
)
from maxparity.diagnose.edits.proposing.twins import twins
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
from maxparity.diagnose.edits.watching.unread import unread_before

# By a verb of the diff of operations: how a port does that with the number `n`.
_WITH_A_NUMBER = {
    "clamp": ("{ops}.min({x}, {n})", "{ops}.min({ops}.max({x}, -{n}), {n})"),
    "tanh": ("{ops}.tanh({x} / {n}) * {n}",),
}
_FOR_SHARDS = "forward_sharded_layers"  # MAX's way to run a layer on each device


class _Step(NamedTuple):
    text: str
    oddness: float
    name: str  # that it reads


def missing_steps(statement: Statement, context: Context) -> Iterator[Proposal]:
    """A step goes before a statement that reads a tensor, or around the value that is returned."""
    node, part, read = statement.node, Part(statement), _read_by(statement)

    def added(text: str, oddness: float, name: str) -> Proposal:
        return Proposal(part, node, None, oddness, new=text, names=(name,))

    just_made = statement.before.variables if statement.before else []
    for own, values in readable(statement) if read else ():
        if own.text in (*read, *just_made) and kind_of(values[0]) == "layer":
            yield from (added(*step) for step in _loadings(own.text, statement, context))
        if own.text in read and kind_of(values[0]) in TENSORS:
            steps = _steps(own.text, statement, context) if context.is_of_floats(values[0]) else ()
            anew = _made_anew(own.text, statement, context)
            for step in (*steps, *anew, *_with_the_unread(own.text, statement, context)):
                yield added(f"{own.text} = {step.text}", step.oddness, step.name)
            for kept in _kept_earlier(own.text, statement):
                yield added(f"{kept} = {own.text}", 2.6, own.name)
    yield from (added(text, 1.5, "") for text in twins(statement))
    if isinstance(node, ast.Return) and isinstance(node.value, ast.Call):
        returned = Expression(node.value, part, "")
        for step in _steps(returned.text, statement, context):
            yield returned.replaced(step.text, step.oddness + 0.3, names=(step.name,))


def _read_by(statement: Statement) -> set[str]:
    """An `if` reads what its branch would. A `pass` stands for a step with any variable."""
    node: ast.AST | None = statement.node
    if statement.is_condition:
        is_skipped = not any(
            own.scopes for own in statement.file.statements if own.branch is statement
        )
        is_an_if = statement.whole and statement.file.text(statement.whole).startswith("if")
        node = statement.whole if is_an_if and is_skipped else None
    elif isinstance(node, ast.expr):
        node = None
    elif isinstance(node, ast.Pass):
        node = statement.function
    nodes = ast.walk(node) if node and statement.function else ()
    return {own.id for own in nodes if isinstance(own, ast.Name)}


def _loadings(module: str, statement: Statement, context: Context) -> Iterator[_Step]:
    """A module that is never given its weights makes up its own."""
    if "weight_missing" in context.clues.causes and module != "self":
        options = "override_quantization_encoding=True, weight_alignment=1, strict=False"
        for read, (held, *_) in readable(statement):
            fit = max(likeness(read.name, name) for name in ("state_dict", "weights"))
            # The port may have let go of them since.
            if type(held) is dict and ("WeightData" in map(kind_of, held.values()) or fit >= ALIKE):
                text, oddness = statement.file.text(statement.node), 1 - fit
                oddness += 0 if "state_dict" in text or read.text in text else 2
                yield _Step(f"{module}.load_state_dict({read.text}, {options})", oddness, read.name)


def _made_anew(x: str, statement: Statement, context: Context) -> Iterator[_Step]:
    """`x` may be left over from an earlier step, where an unused layer was to make it again."""
    scope, body = statement.scopes[0], _earlier(statement)
    since = takewhile(lambda own: not own.stores(x), reversed(body))
    for other in dict.fromkeys(name for own in since for name in own.variables):
        if kind_of(scope.get(other)) == kind_of(scope[x]) and context.is_of_floats(scope[other]):
            yield from (own for own in _layers(other, statement, context) if own.oddness < SLIP)


def _kept_earlier(x: str, statement: Statement) -> Iterator[str]:
    """As `residual = x` is written again before each sublayer."""
    scope = statement.scopes[0]
    copies = (own for own in _earlier(statement) if isinstance(own.value, ast.Name))
    for name in dict.fromkeys(name for own in copies for name in own.variables):
        if kind_of(scope.get(name)) == kind_of(scope[x]) and scope[name] is not scope[x]:
            yield name


def _earlier(statement: Statement) -> list[Statement]:
    body = (own for own in statement.file.statements if own.function is statement.function)
    return [own for own in body if own.scopes and own.node.lineno < statement.node.lineno]


def _with_the_unread(x: str, statement: Statement, context: Context) -> Iterator[_Step]:
    """What is computed and never read was meant to go into `x`, alone or through a layer."""
    scope = statement.scopes[0]
    unread = [own for own in unread_before(statement) if kind_of(scope.get(own)) in TENSORS]
    if (ops := _module_of_ops(statement)) and unread:
        # A part that goes through no step is computed beside the others, and never read either.
        parts = [own for own in scope if own in unread or _is_cut_with(own, unread, statement)]
        if len(parts) > 1:
            yield _Step(f"{ops}.concat(({', '.join(parts)}), axis=-1)", 1.5, "concat")
    for other in (own for own in unread_before(statement) if own != x):
        if kind_of(scope.get(other)) in ("int", "float", "tensor"):
            yield from (_Step(f"{x} {sign} {other}", 2.4, other) for sign in "+*")
    for other in (own for own in unread if own != x and context.is_of_floats(scope[own])):
        yield from (
            own._replace(oddness=own.oddness - 1) for own in _layers(other, statement, context)
        )


def _is_cut_with(name: str, unread: list[str], statement: Statement) -> bool:
    body = (own for own in statement.file.statements if own.function is statement.function)
    return any(own.stores(name) and any(map(own.stores, unread)) for own in body)


def _layers(x: str, statement: Statement, context: Context) -> Iterator[_Step]:
    for read, (layer, *_) in readable(statement):
        kind, text = kind_of(layer), ""
        if kind == "layer" and read.text != "self":
            text = f"{read.text}({', '.join([x, *_further_arguments(layer, statement)])})"
        elif kind == "list of layer" and _FOR_SHARDS in statement.scopes[0]:
            text = f"{_FOR_SHARDS}({read.text}, {x})"
        if text:
            is_unused = (
                context.is_unused(read, layer, statement) or read.name in context.clues.lacking
            )
            oddness = 0.2 * read.depth - likeness(read.name, x) + (2.3 if is_unused else 4.5)
            yield _Step(text, oddness, read.name)
            if kind == "layer" and is_unused and type(vars(layer).get("dim")) is int:
                heads = f"{x}.reshape(({x}.shape[0], -1, {read.text}.dim))"  # a norm of each head
                yield _Step(f"{read.text}({heads}).reshape({x}.shape)", oddness + 0.2, read.name)
        elif read.depth == 1 and kind in ("function", "partial") and "act" in read.name:
            yield _Step(f"{read.text}({x})", 3 - 2 * context.fit_to_cause(read.name), read.name)


def _module_of_ops(statement: Statement) -> str | None:
    return next((name for name in ("ops", "F") if name in statement.scopes[0]), None)


def _steps(x: str, statement: Statement, context: Context) -> Iterator[_Step]:
    scope, lacking = statement.scopes[0], context.clues.lacking
    ops = _module_of_ops(statement)
    yield from _layers(x, statement, context)
    if ops and "router_renormalisation" in context.clues.causes:
        for text in (f"{x} / {ops}.sum({x}, axis=-1)", f"{ops}.softmax({x})"):
            yield _Step(text, 2.5, "norm_topk_prob")  # so the proof moves that key, if there is one
    for verb in lacking:
        if ops and hasattr(scope[ops], verb):
            yield _Step(f"{ops}.{verb}({x})", 3, verb)
    for read, values in readable(statement):
        is_unused, kind = context.is_unused(read, values[0], statement), kind_of(values[0])
        oddness = 0.2 * read.depth - likeness(read.name, x)
        if kind in ("tensor", "weight") and is_unused and read.depth:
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
