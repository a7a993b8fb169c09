"""Edits that change what is computed: an operator, an order, a condition, a step more or less."""

import ast
import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, repeat

from maxparity.diagnose.edits.proposing.proposals import (
    Expression,
    Proposal,
    is_literal,
    parameters_of,
    values_of,
)
from maxparity.diagnose.edits.proposing.rewriting import Rewriter
from maxparity.diagnose.edits.watching.data_flow import Part
from maxparity.diagnose.edits.watching.scopes import (
    TENSORS,
    UNKNOWN,
    is_number,
    kind_of,
    likeness,
    name_of,
)
from maxparity.diagnose.edits.watching.statements import Statement
from maxparity.records.evidence.edits import NoPatch

MOST_EXCHANGED = 12  # items of a list or a dictionary
# Without such a call the graph has the same numbers, or does not build.
_MOVES = re.compile(
    r"(reshape|rebind|split|chunk|cast|astype|to|flatten|(un)?squeeze|broadcast_to|shard)$"
)
_OPERATORS: dict[type, tuple[str, ...]] = {  # its own, and then others, the likeliest first
    ast.Add: ("+", "-", "*"),
    ast.Sub: ("-", "+", "*", "/"),
    ast.Mult: ("*", "/", "+", "-", "//"),
    ast.Div: ("/", "*", "//", "-"),
    ast.FloorDiv: ("//", "*", "/", "%"),
    ast.Mod: ("%", "//"),
    ast.And: ("and", "or"),
    ast.Or: ("or", "and"),
    ast.Eq: ("==", "!="),
    ast.NotEq: ("!=", "=="),
    ast.Lt: ("<", ">=", "<=", ">"),
    ast.LtE: ("<=", ">", "<", ">="),
    ast.Gt: (">", "<=", ">=", "<"),
    ast.GtE: (">=", "<", ">", "<="),
    ast.Is: ("is", "is not"),
    ast.IsNot: ("is not", "is"),
    ast.In: ("in", "not in"),
    ast.NotIn: ("not in", "in"),
}


def other_structure(own: Expression) -> Iterator[Proposal]:
    node, text = own.node, own.part.statement.file.text
    match node:
        case ast.BinOp(left, op, right):
            yield from _operators(own.part, node, op)
            for kept, dropped in ((left, right), (right, left)):
                if not isinstance(kept, ast.Constant):
                    oddness = 2.2 if isinstance(dropped, ast.Constant) else 3
                    yield own.replaced(text(kept), oddness + _of_leaving_out(dropped, own.part))
            if not isinstance(op, ast.Add | ast.Mult):
                yield from _exchanges(own, [left, right], 3)
        case ast.Compare(_, [op], _) | ast.BoolOp(op, [_, _]):
            yield from _operators(own.part, node, op, _untested(own))
            for kept in getattr(node, "values", []):
                yield own.replaced(text(kept), 3, no_patch=_untested(own))
        case ast.UnaryOp(_, operand) if not isinstance(operand, ast.Constant):
            no_patch = _untested(own) if isinstance(node.op, ast.Not) else None
            yield own.replaced(text(operand), 2, names=_names(node), no_patch=no_patch)
        case ast.Call():
            yield from _of_call(own, node)
        case ast.IfExp(test, body, orelse):
            yield own.replaced(text(test), 4)
            for branch in (body, orelse):
                yield own.replaced(text(branch), 3.5, no_patch=NoPatch.ONE_BRANCH)
        case ast.Attribute(operand, "T"):
            yield own.replaced(text(operand), 3)
        case ast.Subscript(operand) if (
            kind_of(values_of(operand, own.part.statement)[0]) == "tensor"
        ):
            yield own.replaced(text(operand), 4.5)
        case ast.Dict(keys, items):
            yield from _exchanges(own, items, 2.7, list(map(_label, keys)))
        case ast.List(items) | ast.Tuple(items):
            yield from _exchanges(own, items, 2.7)
            pairs = [x.elts for x in items if isinstance(x, ast.Tuple) and len(x.elts) == 2]
            yield from _exchanges(own, [b for _, b in pairs], 2.7, [_label(a) for a, _ in pairs])
    if own.given_to and not is_literal(node) and {*map(type, own.values)} == {int}:
        for step, sign in ((-1, "-"), (1, "+")):
            values = tuple(value + step for value in own.values)
            # It may only make up for a wrong setting, so it is no patch unless a key can be moved.
            nudged = own.replaced(f"{own.text} {sign} 1", 4.5, values=values, names=_names(node))
            yield replace(nudged, no_patch=NoPatch.SAME_VALUE)
    if isinstance(node, ast.BinOp | ast.Compare):
        yield from _counted_otherwise(own, node)
    if own.is_condition and not isinstance(node, ast.UnaryOp | ast.Compare):
        negated = f"not ({own.text})" if isinstance(node, ast.BoolOp) else f"not {own.text}"
        yield own.replaced(negated, 2.5, names=_names(node), no_patch=_untested(own))


def _counted_otherwise(own: Expression, node: ast.BinOp | ast.Compare) -> Iterator[Proposal]:
    """Some count their layers from 1, as in `(index + 1) % period`."""
    index = own._replace(node=node.left, given_to="")
    is_tested = isinstance(node, ast.Compare) or isinstance(node.op, ast.Mod)
    counts = {*map(type, index.values)} == {int} and len(set(index.values)) > 1
    if is_tested and counts and name_of(node.left):
        for at, sign in enumerate("+-"):
            yield index.replaced(f"{index.text} {sign} 1", 2.6 + 0.5 * at, names=_names(node))


def _of_leaving_out(step: ast.AST, part: Part) -> float:
    """A step that has a factor of the config's, or a switch, is likelier to have a wrong one."""
    reads = (own for own in ast.walk(step) if isinstance(own, ast.Name | ast.Attribute))
    has_factor = any(type(values_of(own, part.statement)[0]) is float for own in reads)
    only_moves = isinstance(step, ast.Call) and _MOVES.match(name_of(step.func))
    return 2 if has_factor or only_moves or part.statement.is_switched else 0


def _untested(own: Expression) -> NoPatch | None:
    """Any condition that comes out otherwise would do, unless the port meets both outcomes."""
    values = own.values
    is_varied = not any(value is UNKNOWN for value in values) and len({*map(_truth, values)}) > 1
    statement = own.part.statement
    is_varied |= own.node is statement.node and statement.has_both_outcomes
    is_a_value = not (own.is_condition or isinstance(values[0], bool))
    return None if is_varied or is_a_value else NoPatch.ONE_BRANCH


def _truth(value: object) -> bool:
    return bool(value) if isinstance(value, int | float | str | None) else True


def _names(node: ast.AST) -> tuple[str, ...]:
    return tuple({name_of(own): 0 for own in ast.walk(node) if isinstance(own, ast.expr)})


def _operators(
    part: Part, node: ast.expr | ast.stmt, op: ast.AST, no_patch: NoPatch | None = None
) -> Iterator[Proposal]:
    own, *others = _OPERATORS.get(type(op), ("",))
    for at, symbol in enumerate(others):
        yield Proposal(
            part,
            node,
            partial(Rewriter.set_operator, node=node, symbol=symbol),
            2.4 + 0.2 * at,
            old=own,
            new=symbol,
            names=_names(node) if no_patch else (),
            no_patch=no_patch,
        )


def _exchanges(
    own: Expression, items: Sequence[ast.expr], oddness: float, partners: Sequence[str] = ()
) -> Iterator[Proposal]:
    """`partners` name what each item is given to or taken from, if that is known."""
    statement = own.part.statement
    paired = list(zip(items, chain(partners, repeat("")), strict=False))
    for (a, of_a), (b, of_b) in combinations(paired, 2) if len(items) <= MOST_EXCHANGED else ():
        values = [values_of(item, statement)[0] for item in (a, b)]
        kinds = {"number" if is_number(x) else kind_of(x) for x in values if x is not UNKNOWN}
        fit = likeness(_label(a), of_a) + likeness(_label(b), of_b)
        new_fit = likeness(_label(b), of_a) + likeness(_label(a), of_b)
        texts = statement.file.text(a), statement.file.text(b)
        if texts[0] != texts[1]:
            yield Proposal(
                own.part,
                own.node,
                partial(Rewriter.exchange, a=a, b=b),
                oddness + 0.1 * len(items) + (4 if len(kinds) > 1 else 0) + 2 * (fit - new_fit),
                old=", ".join(texts),
                new=", ".join(texts[::-1]),
            )


def _label(node: ast.expr | None) -> str:
    """A table of weights' names holds text, and no variables."""
    return str(node.value) if isinstance(node, ast.Constant) else name_of(node)


def _of_call(own: Expression, call: ast.Call) -> Iterator[Proposal]:
    statement = own.part.statement
    partners = [parameter.name for parameter in parameters_of(call, statement)]
    if name_of(call.func) == "zip" and isinstance(statement.target, ast.Tuple):
        partners = list(map(name_of, statement.target.elts))
    if not name_of(call):  # else it looks up a setting
        yield from _exchanges(own, call.args, 2.4, partners)
        yield from _left_out(own, call)
    for a, b in combinations(call.keywords, 2):
        names = [a.arg or "", b.arg or ""]
        if likeness(names[0], name_of(b.value)) + likeness(names[1], name_of(a.value)) > 1.5:
            yield from _exchanges(own, [a.value, b.value], 2.4, names)


def _left_out(own: Expression, call: ast.Call) -> Iterator[Proposal]:
    """What the call was given goes on as it is."""
    statement = own.part.statement
    callee = values_of(call.func, statement)[0]
    receiver = getattr(call.func, "value", None)
    oddness = _of_leaving_out(call, own.part)
    if receiver and (callee is UNKNOWN or kind_of(getattr(callee, "__self__", None)) == "tensor"):
        yield own.replaced(statement.file.text(receiver), 3.2 + oddness)
        if isinstance(receiver, ast.Subscript):  # as `x[::-1].copy()`
            yield own.replaced(statement.file.text(receiver.value), 3.2)
    elif call.args and not (isinstance(callee, type) or is_literal(call.args[0])):
        given = values_of(call.args[0], statement)[0]
        is_a_formula = is_number(given) and inspect.isbuiltin(callee)
        if given is UNKNOWN or is_a_formula or kind_of(given) in (*TENSORS, "weight"):
            oddness += 3.2 if name_of(receiver) == "self" or not _is_an_op(call) else 2.3
            yield own.replaced(statement.file.text(call.args[0]), oddness)


def _is_an_op(call: ast.Call) -> bool:
    """A call with many arguments does more than one step."""
    return len(call.args) + len(call.keywords) <= 3


def of_statement(statement: Statement) -> Iterator[Proposal]:
    """Change how it stores its value, or leave it out."""
    node, part = statement.node, Part(statement)
    if statement.function and statement.whole and statement.has_both_outcomes:
        yield Proposal(part, node, None, 2.8, old=statement.file.text(statement.whole))
    if not statement.function or isinstance(node, ast.expr | ast.Return | ast.Pass):
        return
    if (before := statement.before) and _order_matters(before, statement):
        old = statement.file.text(before.node), statement.file.text(node)
        new = "; ".join(old[::-1])
        yield Proposal(part, node, None, 3.3, old="; ".join(old), new=new, since=before)
    target = next(iter(statement.targets), None)
    if isinstance(node, ast.AugAssign):
        yield from _operators(part, node, node.op)
    if isinstance(target, ast.Tuple):
        partners = list(map(name_of, getattr(statement.value, "elts", [])))
        yield from _exchanges(Expression(target, part, ""), target.elts, 2.7, partners)
    names = [own for own in getattr(target, "elts", [target]) if isinstance(own, ast.Name)]
    if all(values_of(name, statement)[0] is not UNKNOWN for name in names):
        oddness = (2.2 if names else 2.8) + _of_leaving_out(statement.value or node, part)
        if isinstance(node, ast.Assign) and name_of(getattr(target, "value", None)) == "self":
            oddness = 5
        yield Proposal(part, node, None, oddness, old=statement.file.text(node))


def _order_matters(first: Statement, second: Statement) -> bool:
    """Say whether one reads a variable that the other changes, as a residual that is kept late."""

    def changes(own: Statement, other: Statement) -> bool:
        read = (node for node in ast.walk(other.value or other.node) if isinstance(node, ast.Name))
        return any(own.stores(node.id) and node.id in first.scopes[0] for node in read)

    return bool(first.scopes) and (changes(first, second) or changes(second, first))
