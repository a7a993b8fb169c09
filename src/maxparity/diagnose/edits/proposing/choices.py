"""Edits that choose another member of an enum, strategy, function, class or property."""

import ast
import inspect
from collections.abc import Iterator, Mapping
from enum import Enum
from types import ModuleType
from typing import Any

from maxparity.diagnose.edits.proposing.proposals import (
    Context,
    Expression,
    Proposal,
)
from maxparity.diagnose.edits.watching.scopes import (
    ALIKE,
    TENSORS,
    UNKNOWN,
    kind_of,
    likeness,
    name_of,
)

MOST_MEMBERS = 16  # of an enum, or of a class of strategies
_FAMILIES = (
    ("silu", "gelu", "gelu_tanh", "relu", "sigmoid", "tanh", "softplus", "softmax"),
    ("softmax", "logsoftmax", "sigmoid"),
    ("none", "tanh", "quick"),
    ("sin", "cos"),
    ("min", "max"),
    ("minimum", "maximum"),
    ("sqrt", "rsqrt", "exp", "log", "log1p", "log2"),
    ("floor", "ceil", "round"),
    ("sum", "mean", "max"),
    ("add", "sub", "mul", "div"),
    ("zeros", "ones"),
    ("any", "all"),
    ("tile", "repeat_interleave"),
    ("startswith", "endswith"),
    ("sliding_attention", "full_attention"),
)


def other_choices(own: Expression, context: Context) -> Iterator[Proposal]:
    yield from _members(own, context)
    yield from _properties(own, context)


def _members(own: Expression, context: Context) -> Iterator[Proposal]:
    """Offer another member of an enum, another strategy, or a function of the same family."""
    node = own.node
    if isinstance(node, ast.Name) and own.is_called:
        scope = own.part.statement.scopes[0]
        names = (name for name in alike_names(node.id) if name in scope or node.id not in scope)
        yield from (own.replaced(name, 3) for name in names)
        yield from (own.replaced(name, 3.8) for name in _alike_classes(node.id, scope))
    if not isinstance(node, ast.Attribute):
        return
    base = own._replace(node=node.value)
    owner, others = base.values[0], dict.fromkeys(alike_names(node.attr), 2.5)
    if isinstance(owner, type):
        others = dict.fromkeys(choices_of(owner, node.attr), 2.5)
    elif isinstance(owner, ModuleType):
        others |= dict.fromkeys(context.clues.lacking if others else (), 1.8)
        others = {name: oddness for name, oddness in others.items() if hasattr(owner, name)}
    # In `num_layers=get_num_layers()`, any other function could only pass by chance.
    if own.is_called and likeness(node.attr, own.given_to) >= ALIKE:
        others = {name: x for name, x in others.items() if likeness(name, own.given_to) >= ALIKE}
    is_watched = any(callee.name == node.attr for callee in own.part.statement.callees)
    for name, oddness in others.items():
        if name != node.attr:
            oddness -= 0.5 * likeness(name, node.attr)
            yield own.replaced(f"{base.text}.{name}", oddness, skips_a_function=is_watched)


def _properties(own: Expression, context: Context) -> Iterator[Proposal]:
    """Their values are not known, and batch code reads little else."""
    match own.node:
        case ast.Attribute(owner, name) if own.values[0] is UNKNOWN and not own.is_called:
            pass
        case ast.Call(ast.Name("len"), [owner]):
            name = "length"
        case _:
            return
    base = own._replace(node=owner)
    held = base.values[0]
    members = inspect.getmembers_static(type(held), lambda member: isinstance(member, property))
    others = context.flow.attributes_of[name_of(owner)] if held is UNKNOWN else dict(members)
    if kind_of(held) not in TENSORS and not own.is_owner:
        for other in sorted(n for n in others if n != name and not n.startswith("_")):
            yield own.replaced(f"{base.text}.{other}", 4.5 - 2.5 * likeness(other, name))


def choices_of(owner: type, name: str) -> list[str]:
    if issubclass(owner, Enum):
        names = list(owner.__members__)
    else:
        members = inspect.getmembers_static(owner, lambda member: isinstance(member, staticmethod))
        takes = {own: _needs(member) for own, member in members if not own.startswith("_")}
        names = [own for own in takes if takes[own] == takes.get(name)]
    return names if name in names and len(names) <= MOST_MEMBERS else []


def _needs(function: Any) -> list[object]:
    """List the types. A function for another kind of config may work on this one by chance."""
    parameters = inspect.signature(function).parameters.values()
    return [own.annotation for own in parameters if own.default is own.empty]


def alike_names(name: str) -> list[str]:
    return [other for family in _FAMILIES if name in family for other in family if other != name]


def _alike_classes(name: str, scope: Mapping[str, Any]) -> list[str]:
    """As `RMSNorm` is to `Gemma3RMSNorm`."""
    classes = [own for own, value in scope.items() if isinstance(value, type)]
    return [
        own for own in classes if name in classes and own != name and likeness(own, name) >= 0.5
    ]
