"""Dimensions: numbers, symbols, and expressions such as `add(rows, -1)`."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from functools import cache

_CALL = re.compile(r"(\w+)\((.*)\)")
_SYMBOL = re.compile(r"\b[A-Za-z_]\w*\b(?!\()")
_FUNCTIONS: dict[str, Callable[..., int]] = {
    "add": lambda *terms: sum(terms),
    "mul": lambda *factors: math.prod(factors),
    "mul_no_wrap": lambda *factors: math.prod(factors),
    "div": lambda a, b: int(a / b),
    "mod": lambda a, b: int(math.fmod(a, b)),
    "min": min,
    "max": max,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "cond": lambda test, a, b: a if test else b,
}


class Dims(tuple[str, ...]):
    """A shape, in a type or in an attribute."""

    @classmethod
    def parse(cls, text: str) -> "Dims":
        return cls(_split(text))

    @property
    def is_static(self) -> bool:
        return not any(map(_SYMBOL.search, self))

    def renamed(self, names: Mapping[str, str]) -> "Dims":
        return Dims(_SYMBOL.sub(lambda found: names.get(found[0], found[0]), dim) for dim in self)


def size_of(dim: str, sizes: Mapping[str, int]) -> int:
    """Compute a dimension. Raise KeyError for a symbol or a function that is not known."""
    if dim in sizes:
        return sizes[dim]
    if call := _CALL.fullmatch(dim):
        return _FUNCTIONS[call[1]](*(size_of(part, sizes) for part in _split(call[2])))
    return int(dim) if dim.lstrip("-").isdigit() else sizes[dim]


@cache
def _split(text: str) -> tuple[str, ...]:
    """Split at the commas outside brackets."""
    parts, depth, start = [], 0, 0
    for at, letter in enumerate(text):
        depth += (letter in "(<") - (letter in ")>")
        if letter == "," and not depth:
            parts.append(text[start:at].strip())
            start = at + 1
    return (*parts, text[start:].strip()) if text.strip() else ()
