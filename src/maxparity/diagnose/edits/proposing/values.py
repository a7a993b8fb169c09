"""Edits that give an expression another value: another read, a formula, a number or a flag."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

from maxparity.diagnose.edits.proposing.choices import alike_names
from maxparity.diagnose.edits.proposing.proposals import (
    Context,
    Expression,
    Proposal,
    Values,
    is_literal,
    outcomes,
    readable,
    values_of,
)
from maxparity.diagnose.edits.watching.scopes import (
    ALIKE,
    SMALL,
    TENSORS,
    UNKNOWN,
    Read,
    is_number,
    is_scalar,
    kind_of,
    likeness,
    name_of,
)
from maxparity.diagnose.edits.watching.statements import Statement
from maxparity.records.evidence.edits import NoPatch

_OF_THE_GRAPH = (*TENSORS, "weight", "list of weight", "layer", "list of layer")
_NO_MATTER = ("DType", "DeviceRef", "list of DeviceRef")  # to what the exact evaluation computes
_NEVER_OPTIONAL = (*_NO_MATTER, "NoneType", "function", "type")
_UNFITNESS = {None: 0, NoPatch.SAME_VALUE: 1, NoPatch.BY_CHANCE: 1, NoPatch.STATED: 2}
_FORMULAS = ("{}**-0.5", "{}**0.5", "1 / {}", "{} // 2", "{} - 1", "{} + 1")


def other_values(own: Expression, context: Context) -> Iterator[Proposal]:
    found = _reads(own, context)
    if is_literal(own.node):
        found += _literals(own, context)
    if is_literal(own.node) and context.is_foreign(own.values[0]):
        found = [replace(other, oddness=other.oddness - 1) for other in found]
    yield from one_for_each_value(found, context)


def _reads(own: Expression, context: Context) -> list[Proposal]:
    """A value that goes to a parameter of its own name is rarely wrong, and any other often."""
    values, name, statement = own.values, name_of(own.node), own.part.statement
    is_plain, found = bool(name) or is_literal(own.node), []
    is_function = own.is_called and kind_of(values[0]) != "layer"
    if own.text == "self" or is_function or kind_of(values[0]) in _NO_MATTER:
        return []
    fit = likeness(name, own.given_to)
    # To pass over what has been computed for this place is to leave the mistake in it.
    is_only_read = isinstance(own.node, ast.Name) and context.flow.is_read_only_by(name, statement)
    orphaning = 0 if is_plain and not is_only_read else 1.5
    is_unset = own.node is statement.value and own.text == "None"  # nobody writes that by a slip
    # To keep only a term of a sum or a product is to leave a step out, which is weighed elsewhere.
    terms = ast.walk(own.node) if isinstance(own.node, ast.BinOp) else [own.node]
    there = {statement.file.text(node) for node in terms if isinstance(node, ast.expr)}
    for read, others in readable(statement):
        new_fit = likeness(read.name, own.given_to)
        is_unfit = own.is_owner or statement.stores(read.text)  # for None
        is_absurd = read.text == "self" or (is_unfit and others[0] is None)
        is_absurd |= "pipeline_config." in read.text and not new_fit  # it says how to serve
        if is_absurd or read.text in there or not can_replace(values, others, new_fit, is_plain):
            continue
        if own.is_condition and outcomes(others) == outcomes(values) != [None] * len(values):
            continue
        oddness = _oddness_of_read(others[0], fit, new_fit, is_plain) + 0.2 * read.depth
        oddness -= 0.7 * likeness(read.name, name) + context.fit_to_cause(read.name)
        oddness -= 0.5 if read.depth and _holder(read.text) == _holder(own.text) else 0
        oddness += 3 if isinstance(others[0], str) and new_fit < 1 else 0  # it is mostly a label
        if len(shapes := {context.shape_of(values[0]), context.shape_of(others[0])}) > 1:
            oddness += 1 if "" in shapes else 3
        if is_unused := context.is_unused(read, others[0], statement):
            is_at_hand = is_plain and read.depth < 2
            oddness -= 1.5 if is_at_hand and kind_of(others[0]) in _OF_THE_GRAPH else 0.5
            oddness -= 1.5 if is_plain and not read.depth and is_scalar(others[0]) else 0
        oddness -= 1.5 if own.is_condition and {*outcomes(others)} == {True, False} else 0
        if context.is_right(others):
            oddness -= 2.5 if context.is_wrong(values) else 1
        oddness += orphaning + (2.5 if own.is_fallback or is_unset else 0)
        kept = others if is_scalar(others[0]) else ()
        proposal = own.replaced(read.text, oddness, values=kept, names=(read.name,))
        reads_unused = is_unused and not read.depth
        is_own_flag = read.text == f"self.{read.name}" and isinstance(others[0], bool)
        proposal = replace(proposal, reads_spare=is_unused or is_own_flag)
        found.append(replace(proposal, reads_unused=reads_unused, bypasses=bool(orphaning)))
    if context.is_wrong(values) or (is_number(values[0]) and is_literal(own.node) and own.given_to):
        more = 0 if is_literal(own.node) else 2.5
        found += (
            own.replaced(text, oddness + more, values=new, names=(read.name,))
            for text, oddness, new, read in formulas(statement, own.given_to, values, context)
        )
    return found


def _holder(text: str) -> str:
    """Give `config.scaling` for `config.scaling["factor"]`."""
    return re.sub(r'(\.\w+|\["\w+"\])$', "", text)


def _oddness_of_read(value: Any, fit: float, new_fit: float, is_plain: bool) -> float:
    """A fit is how alike the name that is read and the name that it is given to are."""
    if fit == 1:
        return 6.5
    if is_scalar(value):
        gain = 1 if new_fit == 1 else new_fit - fit
        return 4.5 - gain * (3.5 if is_plain else 1.5)
    return (3.5 if kind_of(value) in _OF_THE_GRAPH else 5) - 2.5 * (new_fit - fit)


def can_replace(values: Values, others: Values, fit: float, is_plain: bool) -> bool:
    old, new = values[0], others[0]
    if all(map(_is_same, values, others)):
        return False
    if old is UNKNOWN or old is None or not is_plain:
        is_setting = isinstance(new, int | float)
        return fit >= ALIKE and (
            is_setting or (old is None and kind_of(new) not in _NEVER_OPTIONAL)
        )
    if is_number(old) and is_number(new):
        return isinstance(old, float) or isinstance(new, int) or fit >= ALIKE
    is_same_kind = kind_of(old) == kind_of(new) and kind_of(old) not in _NO_MATTER
    return is_same_kind or (new is None and fit >= ALIKE)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (is_scalar(a) and is_scalar(b) and a == b)


def formulas(
    statement: Statement, given_to: str, old: Values, context: Context
) -> Iterator[tuple[str, float, Values, Read]]:
    """There are too many to try, so only one that gives a number of the reference's is offered."""
    for read, given in readable(statement) if context.clues.right else ():
        if type(given[0]) is not int or context.is_wrong(given):  # it would only hide the fault
            continue
        for text in (formula.format(read.text) for formula in _FORMULAS):
            values = values_of(ast.parse(text, mode="eval").body, statement)
            is_new = is_number(values[0]) and abs(values[0]) not in (1, 2) and values != old
            if is_new and (context.is_right(values) or context.makes_up(old, values)):
                yield text, 3 + 0.2 * read.depth - likeness(read.name, given_to), values, read


def _literals(own: Expression, context: Context) -> Iterator[Proposal]:
    """A number is a neighbour, or one that the reference's code or config holds. None is fitted."""
    value, others = own.values[0], dict[Any, float]()
    if isinstance(value, bool):
        others = {not value: 2}
    elif isinstance(value, int):
        others = {0: 3.5, 1: 3.5, value - 2: 3.5, value + 2: 4, value - 1: 2.5, value + 1: 3}
    elif isinstance(value, float):
        others = {float(x): 4 for x in context.clues.constants} | {0.0: 3.5, 1.0: 3, -value: 3.5}
        others |= dict.fromkeys((x for x in (0.5, -0.5, 2.0) if x * value > 0), 3.5)
    elif isinstance(value, str):
        others = dict.fromkeys(alike_names(value), 3)
    if is_number(value) and (own.given_to or context.is_wrong((value,))):
        stated = (x for x in context.clues.stated if context.is_right((x,)))
        others |= {type(value)(x): 3.5 for x in stated if type(value)(x) == x}
    for other, oddness in others.items():
        if other != value:
            oddness -= context.is_right((other,)) + 0.5 * context.is_wrong((value,))
            is_large = is_number(other) and abs(other) not in range(SMALL + 1)
            is_stated = is_large and other in context.clues.stated
            no_patch = NoPatch.ONE_BRANCH if own.is_condition else None
            if own.is_fallback and isinstance(other, bool):
                oddness, no_patch = oddness + 1, NoPatch.FALLBACK
            yield own.replaced(
                json.dumps(other) if isinstance(other, str) else repr(other),
                oddness,
                values=(other,) * len(own.values),
                no_patch=NoPatch.STATED if is_stated else no_patch,
            )


def one_for_each_value(found: list[Proposal], context: Context) -> Iterator[Proposal]:
    """One trial speaks for all that give the same value. A patch comes before a mere line."""
    same: dict[Hashable, list[Proposal]] = defaultdict(list)
    for proposal in found:
        same[proposal.values or proposal].append(proposal)
    for group in same.values():
        judged = (_unless_named(own, group, context) for own in group)
        best, *others = sorted(judged, key=_unfitness)
        yield replace(best, oddness=min(own.oddness for own in group), others=others)


def _unfitness(own: Proposal) -> tuple[int, bool, float]:
    return _UNFITNESS.get(own.no_patch, 2), not own.is_named, own.oddness


def _unless_named(own: Proposal, group: list[Proposal], context: Context) -> Proposal:
    """Many things are true, or 2, or 64. Only a name or a moved key says which is meant."""
    if not (own.names and own.values) or own.is_named or own.reads_unused:
        return own
    value, names = own.values[0], (name for other in group for name in other.names)
    is_common = not is_number(value) or abs(value) in range(SMALL + 1)
    is_common &= len(set(own.values)) == 1  # few things change from layer to layer just as it does
    is_shared = any(likeness(name, own.names[0]) < ALIKE for name in names)
    if is_common or is_shared:
        return replace(own, no_patch=NoPatch.SAME_VALUE)
    # Sizes are powers of 2, so a formula of the wrong one often comes right.
    is_a_setting = "." in own.new and len(set(own.values)) == 1
    is_read = any(likeness(name, own.names[0]) >= ALIKE for name in context.clues.settings)
    return replace(own, no_patch=NoPatch.BY_CHANCE) if is_a_setting and not is_read else own
