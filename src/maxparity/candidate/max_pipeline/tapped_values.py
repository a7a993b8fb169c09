"""Picks, among the arguments and results of a module, the graph values worth a tap."""

from collections.abc import Iterator
from typing import Any

from max.experimental.tensor import Tensor
from max.graph import StaticDim, TensorValue

from maxparity.candidate.max_pipeline.internals import graph_values, handle_of
from maxparity.records.taps import Role


def call_values(arguments: list[Any], result: Any) -> list[dict[Role, Any]]:
    """Return the values under the ends `in`, `out` and, for a router's choice, `ids`.

    Where the devices hold different tokens, each has its own entry.
    """
    choices = [value for value in _varying([result]) if is_choice(value)]
    ends: dict[Role, list[Any]] = {
        "in": _parts(arguments, per_token(arguments)),
        "out": _parts([result], per_token([result])),
        "ids": _parts([result], next(iter(choices), None)),
    }
    devices = range(max(1, *map(len, ends.values())))
    return [{end: own[at] for end, own in ends.items() if own[at:]} for at in devices]


def _parts(items: list[Any], first: Any) -> list[Any]:
    """Add to a value those of the other devices, unless they only replicate it."""
    if first is None:
        return []
    parts, is_replica = next(_holders(items, first), ([first], True))
    is_alike = len({(part.dtype, str(part.shape[1:])) for part in parts}) == 1
    is_split = len({str(part.shape[:1]) for part in parts}) > 1
    is_spread = is_alike and len({str(part.device) for part in parts}) == len(parts)
    return parts if is_spread and (is_split or not is_replica) else [first]


def _holders(item: Any, first: Any) -> Iterator[tuple[list[Any], bool]]:
    """Find the list or the distributed tensor that starts with a value."""
    if isinstance(item, Tensor) and not item.real:
        parts, is_replica = graph_values(item)
        if handle_of(parts[0]) == handle_of(first):
            yield parts, is_replica
    elif isinstance(item, list | tuple):
        if item and item[0] is first and all(isinstance(part, TensorValue) for part in item):
            yield list(item), True
        for part in item:
            yield from _holders(part, first)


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
        yield from _graph_values(graph_values(item)[0][0])
    elif isinstance(item, list | tuple):
        for part in item:
            yield from _graph_values(part)
