"""Compiles ops of MAX one by one, and compares each with the values that it should give.

This file needs only MAX and NumPy. Beside op.json and values.npz, `python one_op.py` prints the
relative error of the op that they describe, and exits with 1 if that is above the limit.
"""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from max import mlir
from max.driver import CPU, Accelerator, Buffer
from max.dtype import DType
from max.engine import InferenceSession
from max.graph import BufferType, DeviceRef, Graph, TensorType, ops
from numpy.typing import NDArray

# `name` and `attributes` as MAX's intermediate language writes them; `is_chained`; and for each
# of `operands` and `results` a `dtype`, `shape`, `device`, `is_buffer` and `is_constant`.
Op = Mapping[str, Any]
# `in0`, `in1`, ... are the operands. `out0`, ... are the results, and `after0`, ... the buffers.
Values = Mapping[str, NDArray[Any]]


def errors_of(cases: Sequence[tuple[Op, Values]]) -> list[float]:
    """Return each op's worst relative error. They share a compile, and no operand."""
    fed = [
        (number, at, kind, values[f"in{at}"])
        for number, (op, values) in enumerate(cases)
        for at, kind in enumerate(op["operands"])
        if not kind["is_constant"]
    ]
    with Graph("one_op", input_types=[type_of(kind) for _, _, kind, _ in fed]) as graph:
        inputs = {(n, at): value for (n, at, _, _), value in zip(fed, graph.inputs, strict=True)}
        results = [
            add_op(graph, op, [_operand(inputs.get((n, at)), op, values, at) for at in _places(op)])
            for n, (op, values) in enumerate(cases)
        ]
        graph.output(*(value for own in results for value in own))
    names = sorted({kind["device"] for _, _, kind, _ in fed})
    buffers = {(n, at): as_buffer(array, kind) for n, at, kind, array in fed}
    model = InferenceSession(devices=list(map(device_named, names))).load(graph)
    outputs = iter(model.execute(*buffers.values()))
    errors = []
    for n, (op, values) in enumerate(cases):
        found = {f"out{at}": next(outputs) for at in range(len(op["results"]))}
        found |= {f"after{at}": buffers[n, at] for at in _places(op) if f"after{at}" in values}
        errors.append(max(_error(as_array(found[name]), values[name]) for name in found))
    return errors


def _places(op: Op) -> range:
    return range(len(op["operands"]))


def _operand(given: Any, op: Op, values: Values, at: int) -> Any:
    return constant_of(values[f"in{at}"], op["operands"][at]) if given is None else given


def constant_of(array: NDArray[Any], kind: Mapping[str, Any]) -> Any:
    """MAX would give an array with no axis one, and a kernel that wants a scalar refuses that."""
    declared = type_of(kind)
    return ops.constant(array.tolist(), declared.dtype, declared.device)


def add_op(graph: Any, op: Op, operands: list[Any]) -> list[Any]:
    """MAX has no public way to add an op by the name that its intermediate language gives it."""

    def create(types: list[Any], values: list[Any]) -> Any:
        attributes = {name: mlir.Attribute.parse(text) for name, text in op["attributes"].items()}
        return list(mlir.Operation.create(op["name"], types, values, attributes).results)

    device = type_of(op["operands"][0]).device
    chain = [graph.device_chains[device]] if op["is_chained"] else []
    types = [*map(type_of, op["results"]), *(link.type for link in chain)]
    results = graph._add_op(create, types, operands + chain)
    if chain:
        graph.device_chains[device] = results.pop()
    return list(results)


def type_of(kind: Mapping[str, Any]) -> Any:
    device = DeviceRef.from_device(device_named(kind["device"]))
    form = BufferType if kind["is_buffer"] else TensorType
    return form(getattr(DType, kind["dtype"]), kind["shape"], device)


def device_named(name: str) -> Any:
    return CPU() if name.startswith("cpu") else Accelerator(int(name.partition(":")[2]))


def as_buffer(array: NDArray[Any], kind: Mapping[str, Any]) -> Any:
    """NumPy has no bfloat16, so those values are stored as the float32 that holds them."""
    dtype = getattr(DType, kind["dtype"])
    if dtype == DType.bfloat16:
        upper = np.array(array.astype(np.float32).view(np.uint32) >> 16, np.uint16)
        return Buffer.from_numpy(upper).view(dtype).to(device_named(kind["device"]))
    return Buffer.from_numpy(np.array(array, dtype.to_numpy())).to(device_named(kind["device"]))


def as_array(buffer: Any) -> NDArray[Any]:
    buffer = buffer.to(CPU())
    if buffer.dtype == DType.bfloat16:
        bits = buffer.view(DType.uint16, buffer.shape).to_numpy()
        return np.array(bits.astype(np.uint32) << 16).view("f4")
    return np.array(buffer.to_numpy())


def _error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """Take the worst row, against that row's size."""
    actual, expected = (np.atleast_1d(x).astype(np.float64) for x in (actual, expected))
    is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    with np.errstate(all="ignore"):
        gap = np.linalg.norm(np.where(is_same, 0, actual - expected), axis=-1)
        size = np.linalg.norm(np.where(np.isfinite(expected), expected, 0), axis=-1)
        return float(np.nan_to_num(np.where(gap == 0, 0, gap / size), nan=np.inf).max(initial=0))


def main() -> int:
    here = Path(__file__).parent
    op = json.loads((here / "op.json").read_text(encoding="utf-8"))
    (error,) = errors_of([(op, dict(np.load(here / "values.npz")))])
    print(f"{op['kind']}: the relative error is {error:.2e}, and the limit is {op['limit']:.2e}.")
    return int(error > op["limit"])


if __name__ == "__main__":
    sys.exit(main())
