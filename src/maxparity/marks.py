"""`tap`, for a value in a port that is no module's output."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

listeners: list[Callable[[str, object], None]] = []  # empty outside a dump


def tap(name: str, value: T) -> T:
    """Mark a graph value as the output of a child `name` of the calling module, and return it.

    End the name in `:in` for an input. A name with a layer's number is taken as a whole path.
    """
    for listener in listeners:
        listener(name, value)
    return value
