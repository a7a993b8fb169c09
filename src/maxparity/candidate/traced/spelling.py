"""Writes an op of a traced graph, and its values, as candidate/compiled/one_op.py takes them."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from maxparity.graph.data import Op, TracedGraph
from maxparity.graph.evaluator import Evaluator
from maxparity.graph.numbers import is_spared, narrowed, widened
from maxparity.graph.ops.table import TABLE
from maxparity.store.dumps.tensors import Array

MOST_IN_A_CONSTANT = 8  # values. Some ops need an axis or a size while they compile

Spelt = dict[str, Any]


def spelt(op: Op, graph: TracedGraph, frees_sizes: bool = False, widens: bool = False) -> Spelt:
    """Equal ops of all layers are spelt alike, and so share one compile."""
    assert op.spelling is not None
    symbols: dict[str, str] = {}

    def kind(value: int) -> Spelt:
        own = graph.types[value]
        shape = [
            int(dim)
            if dim.isdigit() and not (frees_sizes and int(dim) > 1)
            else symbols.setdefault(dim, f"n{len(symbols)}")
            for dim in own.dims
        ]
        return {
            "dtype": "float32" if widens and is_spared(own.dtype) else own.dtype,
            "shape": shape,
            "device": own.device,
            "is_buffer": own.is_buffer,
        } | ({"layout": own.layout} if own.layout else {})

    return {
        **op.spelling.described,
        "operands": list(map(kind, op.operands)),
        "results": list(map(kind, op.results)),
    }


def spelt_in_place(op: Op, evaluator: Evaluator) -> Spelt:
    """Add what the compiler sees around the op: its constants, and how its weights are laid out."""
    found: Spelt = spelt(op, evaluator.graph) | {"kind": op.kind}
    for value, kind in zip(op.operands, found["operands"], strict=True):
        if _is_constant(value, op, evaluator):
            kind["value"] = evaluator.fixed_value(value, wide=True, exact=False).tolist()
        elif maker := _maker(value, op, evaluator):
            kind["made_by"] = spelt_in_place(maker, evaluator)
    return found


def fed_values(op: Op, evaluator: Evaluator, prefix: str = "in") -> Iterator[tuple[str, int]]:
    """Name the values that the graph of `spelt_in_place` takes as inputs."""
    for at, value in enumerate(op.operands):
        if _is_constant(value, op, evaluator):
            continue
        if maker := _maker(value, op, evaluator):
            yield from fed_values(maker, evaluator, f"{prefix}{at}.")
        else:
            yield f"{prefix}{at}", value


def as_bits(value: Tensor, dtype: str) -> Array:
    """Round it to that type. NumPy lacks the narrow floats, and gets their bits."""
    own = narrowed(value, dtype).contiguous()
    if own.dtype == torch.bfloat16:
        return own.view(torch.uint16).numpy()
    return (own.view(torch.uint8) if dtype.startswith("float8") else own).numpy()


def from_bits(bits: Array, dtype: str) -> Tensor:
    return widened(torch.from_numpy(bits).view(getattr(torch, dtype)))


def meanings_of_bits(op: Spelt) -> dict[str, Array]:
    dtypes = {kind["dtype"] for kind in (*op["operands"], *op["results"])}
    codes = torch.arange(256).byte().numpy()
    return {name: from_bits(codes, name).numpy() for name in dtypes if name.startswith("float8")}


def _is_constant(value: int, op: Op, evaluator: Evaluator) -> bool:
    """A custom op reads all its operands as it runs."""
    kind = evaluator.graph.types[value]
    if op.is_custom or value not in evaluator.fixed or not kind.device.startswith("cpu"):
        return False
    return 0 < math.prod(map(int, kind.dims)) <= MOST_IN_A_CONSTANT


def _maker(value: int, op: Op, evaluator: Evaluator) -> Op | None:
    """A matmul has another kernel for a transposed weight, and some read only a repacked one."""
    maker = evaluator.fixed.get(value)
    if not (maker and maker.spelling and maker.kind in TABLE and len(maker.results) == 1):
        return None
    definition = TABLE[maker.kind]
    if definition.alone == "lays_out" or (op.kind, maker.kind) == ("matmul", "transpose"):
        return maker
    leads_to_one = definition.moves and any(_maker(v, maker, evaluator) for v in maker.operands)
    return maker if leads_to_one else None
