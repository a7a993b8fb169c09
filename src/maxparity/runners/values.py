"""Picks, among the arguments and results of a module, the graph values worth a tap."""

from collections.abc import Iterator
from typing import Any

from max.experimental.tensor import Tensor
from max.graph import StaticDim, TensorValue

from maxparity.records.taps import Role
from maxparity.runners.versions import graph_value


def call_values(arguments: list[Any], result: Any) -> dict[Role, Any]:
    """Return the values under the ends `in`, `out` and, for a router's choice, `ids`."""
    choices = [value for value in _varying([result]) if is_choice(value)]
    found: dict[Role, Any] = {
        "in": per_token(arguments),
        "out": per_token([result]),
        "ids": next(iter(choices), None),
    }
    return {end: value for end, value in found.items() if value is not None}


def per_token(items: list[Any]) -> Any | None:
    """Pick the hidden state or, failing that, the token ids."""
    varying = _varying(items)
    floats = [value for value in varying if value.dtype.is_float()]
    return next(iter(floats or varying), None)


def is_choice(value: Any) -> bool:
    return bool(
        value.dtype.is_integral() and value.rank > 1 and isinstance(value.shape[-1], StaticDim)
    )


def _varying(items: list[Any]) -> list[Any]:
    values = _graph_values(items)
    return [v for v in values if not all(isinstance(dim, StaticDim) for dim in v.shape)]


def _graph_values(item: Any) -> Iterator[Any]:
    if isinstance(item, TensorValue):
        yield item
    elif isinstance(item, Tensor) and not item.real:
        yield from _graph_values(graph_value(item))
    elif isinstance(item, list | tuple):
        for part in item:
            yield from _graph_values(part)
