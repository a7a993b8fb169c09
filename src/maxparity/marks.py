"""What a port may tell maxparity. Neither changes what the port computes."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

listeners: list[Callable[[str, object], None]] = []  # empty outside a dump
stand_ins: dict[str, Callable[..., Any]] = {}


def tap(name: str, value: T) -> T:
    """Mark a graph value as the output of a child `name` of the calling module, and return it.

    End the name in `:in` for an input. A name with a layer's number is taken as a whole path.
    """
    for listener in listeners:
        listener(name, value)
    return value


def kernel(name: str) -> Callable[[F], F]:
    """Mark a function as what the port's own kernel `name` should compute.

    It takes the op's operands as PyTorch tensors, and its parameters by name.
    """

    def register(function: F) -> F:
        stand_ins[name] = function
        return function

    return register
