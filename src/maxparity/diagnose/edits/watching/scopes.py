"""What an expression came to, and what else could be read in its place. No port's code runs."""

import ast
import builtins
import dataclasses
import inspect
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

UNKNOWN: Any = type("Unknown", (), {})()
ALIKE = 0.6  # the likeness of two names for one thing
SMALL = 2  # a whole number up to this is an axis or an offset, whatever the config states
DEEPEST = 3  # attributes and keys in a row, as in `self.config.rope_scaling["factor"]`
MOST_KEYS = 40  # of a dictionary of settings. A larger one holds weights
RETURNED = "<returned>"  # in a scope: by a function's code, all that it has returned
APPLIED = "<applied>"  # in a scope: by their ids, the layers that were called or sharded
SET_SO_FAR = "<set so far>"  # in a constructor's scope: the attributes that `self` has by then
TENSORS = ("tensor", "list of tensor")
Shapes = dict[int, tuple[Any, str]]  # by a tensor's id: itself, and its type and shape
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
# Hugging Face's configs and MAX's layers have their own words for one thing.
_PHRASES = {
    "attention_multiplier": "scale",
    "position_embeddings": "seq_len",
    "hidden_size": "dim",
    "local_window": "sliding_window",
    "top_k": "num_experts_per_tok",
    "tied_weight|head_tied": "tie_word_embeddings",
}
_ALIASES = {"n": "num", "epsilon": "eps", "key": "k", "value": "v", "query": "q", "token": "tok"}


class Read(NamedTuple):
    """A variable, or an attribute or a key of one."""

    text: str
    name: str  # its last
    depth: int


def is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, int | float | str | Enum)


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def kind_of(value: Any) -> str:
    """Values of one kind can stand for each other. MAX's are never touched: their graph is gone."""
    if type(value) in (list, tuple):
        return f"list of {kind_of(value[0])}" if value else "list"
    return _kind(type(value))  # type: ignore[arg-type]


@cache
def _kind(own: type) -> str:
    bases = {base.__name__ for base in own.__mro__}
    if bases & {"Weight", "BufferValue"}:
        return "weight" if "Weight" in bases else "buffer"
    if hasattr(own, "dtype") and hasattr(own, "shape"):
        return "tensor"
    return "layer" if bases & {"Module", "Layer"} else own.__name__


def value_of(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    try:
        return _value(node, scope)
    except Exception:  # a config's property may raise anything
        return UNKNOWN


def _value(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    def scalar(part: ast.expr) -> Any:
        if not is_scalar(found := _value(part, scope)):
            raise TypeError
        return found

    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return scope[name] if name in scope else getattr(builtins, name)
        case ast.Attribute(ast.Call(ast.Name("super")), name) if inspect.isroutine(
            getattr(scope["__class__"], name)
        ):
            parent = super(scope["__class__"], scope["self" if "self" in scope else "cls"])
            return getattr(parent, name)
        case ast.Call(ast.Name("type"), [owner]) | ast.Attribute(owner, "__class__"):
            return type(_value(owner, scope))
        case ast.Attribute(owner, name):
            return _attribute(_value(owner, scope), name)
        case ast.Subscript(owner, key) if type(held := _value(owner, scope)) in (dict, list, tuple):
            return held[scalar(key)]
        case ast.Call(ast.Attribute(owner, "get"), [key, *default]):
            return dict.get(_value(owner, scope), scalar(key), *map(scalar, default))
        case ast.Call(ast.Name("getattr"), [owner, key, *default]):
            found = value_of(ast.Attribute(owner, scalar(key)), scope)
            return scalar(default[0]) if found is UNKNOWN else found
        case ast.Call(ast.Name("int" | "float" | "bool" | "min" | "max" as name), given, []):
            return getattr(builtins, name)(*map(scalar, given))
        case ast.Call(ast.Name("len"), [owner]) if type(held := _value(owner, scope)) is list:
            return len(held)
        case ast.Call(ast.Attribute(ast.Name("math"), name), given, []):
            return getattr(math, name)(*map(scalar, given))
        case ast.Call(function):
            (only,) = scope[RETURNED].get(_value(function, scope).__code__, ())
            if is_number(only):
                return only
        case ast.IfExp(test, body, orelse):
            return _value(body if scalar(test) else orelse, scope)
        case ast.BoolOp(op, [left, right]):
            first = scalar(left)
            return first if bool(first) == isinstance(op, ast.Or) else scalar(right)
        case ast.Compare(left, [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
            return (_value(left, scope) is None) == isinstance(op, ast.Is)
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](scalar(operand))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return _OPERATORS[type(op)](scalar(left), scalar(right))
    raise TypeError


def _attribute(owner: Any, name: str) -> Any:
    """A layer's property may add ops to a graph, so only a config's is computed."""
    if isinstance(owner, ModuleType | type) or _is_config(owner):
        return getattr(owner, name)
    found = inspect.getattr_static(owner, name)
    if inspect.isfunction(found) and name not in getattr(owner, "__dict__", ()):
        return found.__get__(owner)
    if hasattr(type(found), "__get__") and not inspect.isfunction(found):
        raise TypeError
    return found


def _is_config(value: Any) -> bool:
    return "Config" in type(value).__name__ and kind_of(value) != "layer"


def first_items(loops: list[ast.comprehension], scope: Mapping[str, Any]) -> dict[str, Any]:
    """Give the variable of each comprehension over a list its first value."""
    held = ((own.target, value_of(own.iter, scope)) for own in loops)
    return {name_of(name): own[0] for name, own in held if type(own) in (list, tuple) and own}


def reads_in(scope: Mapping[str, Any]) -> Iterator[Read]:
    """List the locals, the constants, and what `self` and the configs among those hold."""
    own, *outer = getattr(scope, "maps", [{}, scope])
    constants = {k: v for found in outer for k, v in found.items() if k.isupper() and is_scalar(v)}
    for name, value in (constants | own).items():
        if name.isidentifier() and not name.startswith("__"):
            yield Read(name, name, 0)
            yield from _reads_of(name, value, 1, own.get(SET_SO_FAR) if name == "self" else None)


def _reads_of(text: str, holder: Any, depth: int, only: set[str] | None = None) -> Iterator[Read]:
    if type(holder) is dict and len(holder) <= MOST_KEYS:
        held = [(f'{text}["{k}"]', k, v) for k, v in holder.items() if str(k).isidentifier()]
    elif text == "self" or _is_config(holder) or dataclasses.is_dataclass(type(holder)):
        held = [(f"{text}.{k}", k, v) for k, v in _attributes(holder).items()]
    else:
        return
    for inner, name, value in (own for own in held if only is None or own[1] in only):
        if (depth == 1 or is_scalar(value)) and (text == "self" or not name.startswith("_")):
            yield Read(inner, name, depth)
        if depth < DEEPEST:
            yield from _reads_of(inner, value, depth + 1)


def _attributes(holder: Any) -> dict[str, Any]:
    """A config of Hugging Face's also answers to older names."""
    aliases = getattr(type(holder), "attribute_map", None)
    older = () if aliases is None else ("rope_scaling", *aliases)
    return {name: getattr(holder, name, None) for name in older} | getattr(holder, "__dict__", {})


def name_of(node: ast.expr | None) -> str:
    """Return the last name that an expression reads or is stored in, if it does only that."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
        case ast.Subscript(_, ast.Constant(str(name))):
            return name
        case ast.Call(ast.Attribute(_, "get"), [ast.Constant(str(name)), *_]):
            return name
        case ast.Call(ast.Name("getattr"), [_, ast.Constant(str(name)), *_]):
            return name
    return ""


@cache
def likeness(a: str, b: str) -> float:
    """Give 1 for names of the same words, and 0 for names that share none."""
    own, other = map(_words, (a, b))
    shared = len(own & other)
    return (shared / len(own) + shared / len(other)) / 2 if shared else 0


def _words(name: str) -> set[str]:
    for phrase, usual in _PHRASES.items():
        name = re.sub(phrase, usual, name)
    spaced = re.sub("(?<=[a-zA-Z0-9])(?=[A-Z][a-z])", " ", name)
    singular = (re.sub("(?<=...)s$", "", word) for word in re.findall("[a-z0-9]+", spaced.lower()))
    return {_ALIASES.get(word, word) for word in singular}
