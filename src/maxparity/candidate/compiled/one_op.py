"""Compiles ops of MAX one by one, and compares each with the values that it should give.

This file needs only MAX and NumPy. `python one_op.py` takes the op from op.json beside it. With
values.npz there too, it runs the op, prints its error, and exits with 1 if that is above the limit.
Without, it only compiles the op, which needs no GPU.
"""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from max import driver, mlir
from max.dtype import DType
from max.engine import InferenceSession
from max.graph import BufferType, DeviceRef, Graph, TensorType, ops
from max.graph.type import FilterLayout
from numpy.typing import NDArray

# `name` and `attributes` as MAX's intermediate language writes them; `is_chained`; and `operands`
# and `results`. It may name `libraries` of kernels, the compiler's `defines`, and a `target`.
Op = Mapping[str, Any]
# A `dtype`, `shape`, `device` and `is_buffer`. An operand may be a constant with a `value`, or be
# `made_by` another op.
Kind = Mapping[str, Any]
# `in0`, `in1`, ... are the operands, and `in1.0` is the first of the op that makes `in1`. `out0`,
# ... are the results, and `after0`, ... the buffers. A float that NumPy lacks is held as its bits,
# and for one of 8 bits, the array with its name lists what they mean.
Values = Mapping[str, NDArray[Any]]


class Error(NamedTuple):
    """That of the worst row of one result."""

    name: str
    size: float
    limit: float

    @property
    def is_wrong(self) -> bool:
        return self.size > self.limit


def graph_of(together: Sequence[Op], name: str = "one_op", module: Any = None) -> Any:
    """Build the ops side by side. They share no operand."""
    kinds = [kind for op in together for kind in (*fed_by(op).values(), *_sizes(op).values())]
    libraries = [Path(path) for op in together for path in op.get("libraries", ())]
    types = list(map(type_of, kinds))
    with Graph(name, input_types=types, custom_extensions=libraries, module=module) as graph:
        inputs, results = iter(graph.inputs), []
        for op in together:
            fed = {own: next(inputs) for own in (*fed_by(op), *_sizes(op))}
            results += _add(graph, op, fed, "in")
        graph.output(*results)
    return graph


def session_for(together: Sequence[Op]) -> Any:
    names = {kind["device"] for op in together for kind in (*fed_by(op).values(), *op["results"])}
    session = InferenceSession(devices=list(map(device_named, sorted(names))))
    for name, value in together[0].get("defines", {}).items():
        session._set_mojo_define(name, value)
    return session


def pretend(target: Mapping[str, str]) -> None:
    """Let this process compile for such GPUs. It can then run nothing."""
    driver.set_virtual_device_api(target["api"])
    driver.set_virtual_device_target_arch(target["architecture"])
    driver.set_virtual_device_count(int(target["count"]))


def results_of(model: Any, cases: Sequence[tuple[Op, Values]]) -> list[dict[str, NDArray[Any]]]:
    """Run the graph of those ops twice, so that a value which is never written comes back as NaN.

    MAX takes no buffer for a result, but it hands the memory of the last one out again.
    """
    _spoil(_execute(model, cases))
    return [{name: as_array(x) for name, x in own.items()} for own in _execute(model, cases)]


def worst_error(found: Values, values: Values, limits: Mapping[str, float], op: Op) -> Error:
    """`limits` names the results to compare."""

    def error(name: str) -> Error:
        kinds = op["results" if name.startswith("out") else "operands"]
        dtype = kinds[int(name.removeprefix("out").removeprefix("after"))]["dtype"]
        actual, wanted = _rows(found[name]), _rows(values[name])
        if name.startswith("after"):  # most of a buffer is left as it was
            is_changed = (actual != wanted).any(-1)
            actual, wanted = actual[is_changed], wanted[is_changed]
        size = _row_error(_numbers(actual, dtype, values), _numbers(wanted, dtype, values))
        return Error(name, size, limits[name])

    return max(map(error, limits), key=lambda own: (own.is_wrong, own.size))


def fed_by(op: Op, prefix: str = "in") -> dict[str, Kind]:
    fed: dict[str, Kind] = {}
    for at, kind in enumerate(op["operands"]):
        if "made_by" in kind:
            fed |= fed_by(kind["made_by"], f"{prefix}{at}.")
        elif "value" not in kind:
            fed[f"{prefix}{at}"] = kind
    return fed


def _sizes(op: Op) -> dict[str, Kind]:
    """A size that only a result has comes in as the length of one more input."""
    known = {dim for kind in fed_by(op).values() for dim in kind["shape"]}
    return {
        dim: {"dtype": "uint8", "shape": [dim], "device": "cpu:0", "is_buffer": False}
        for kind in op["results"]
        for dim in kind["shape"]
        if isinstance(dim, str) and dim not in known
    }


def _add(graph: Any, op: Op, fed: Mapping[str, Any], prefix: str) -> list[Any]:
    """MAX has no public way to add an op by the name that its intermediate language gives it."""

    def operands() -> Iterator[Any]:
        for at, kind in enumerate(op["operands"]):
            if "made_by" in kind:
                yield _add(graph, kind["made_by"], fed, f"{prefix}{at}.")[0]
            elif "value" in kind:
                yield ops.constant(kind["value"], type_of(kind).dtype, type_of(kind).device)
            else:
                yield fed[f"{prefix}{at}"]

    def create(types: list[Any], values: list[Any]) -> Any:
        attributes = {name: mlir.Attribute.parse(text) for name, text in op["attributes"].items()}
        return list(mlir.Operation.create(op["name"], types, values, attributes).results)

    given, device = list(operands()), type_of(op["operands"][0]).device
    chain = [graph.device_chains[device]] if op["is_chained"] else []
    types = [*map(type_of, op["results"]), *(link.type for link in chain)]
    results = graph._add_op(create, types, given + chain)
    if chain:
        graph.device_chains[device] = results.pop()
    return list(results)


def _execute(model: Any, cases: Sequence[tuple[Op, Values]]) -> list[dict[str, Any]]:
    inputs, found = [], []
    for op, values in cases:
        given = {name: as_buffer(values[name], kind) for name, kind in fed_by(op).items()}
        sizes = {
            dim: values[f"out{at}"].shape[axis]
            for at, kind in enumerate(op["results"])
            for axis, dim in enumerate(kind["shape"])
            if dim in _sizes(op)
        }
        inputs += [*given.values(), *(driver.Buffer(DType.uint8, [n]) for n in sizes.values())]
        buffers = (at for at, kind in enumerate(op["operands"]) if kind["is_buffer"])
        found.append({f"after{at}": given[f"in{at}"] for at in buffers})
    results = iter(model.execute(*inputs))
    return [
        {f"out{at}": next(results) for at in range(len(op["results"]))} | own
        for (op, _), own in zip(cases, found, strict=True)
    ]


def _spoil(found: list[dict[str, Any]]) -> None:
    """With every bit set, a float is NaN."""
    for buffer in (x for own in found for name, x in own.items() if name.startswith("out")):
        if buffer.dtype.is_float() and buffer.num_elements:
            ones = np.full(buffer.num_elements * buffer.dtype.size_in_bytes, 255, np.uint8)
            buffer.inplace_copy_from(
                driver.Buffer.from_numpy(ones).view(buffer.dtype, buffer.shape)
            )
            buffer.device.synchronize()


def type_of(kind: Kind) -> Any:
    dtype, device = DType[kind["dtype"]], DeviceRef.from_device(device_named(kind["device"]))
    if kind["is_buffer"]:
        return BufferType(dtype, kind["shape"], device)
    layout = FilterLayout(kind["layout"]) if "layout" in kind else None
    return TensorType(dtype, kind["shape"], device, layout)


def device_named(name: str) -> Any:
    form, _, number = name.partition(":")
    return driver.CPU() if form == "cpu" else driver.Accelerator(int(number))


def as_buffer(array: NDArray[Any], kind: Kind) -> Any:
    if isinstance(array, driver.Buffer):
        return array
    dtype, device = DType[kind["dtype"]], device_named(kind["device"])
    if not array.size:
        return driver.Buffer(dtype, array.shape, device)
    is_written = kind["is_buffer"] or not array.flags.writeable
    raw = (array.flatten() if is_written else array.ravel()).view(np.uint8)
    buffer = driver.Buffer.from_numpy(raw).view(dtype, array.shape).to(device)
    device.synchronize()  # the copy reads `raw` in the background
    return buffer


def as_array(buffer: Any) -> NDArray[Any]:
    host = buffer.to(driver.CPU())
    if host.dtype == DType.bfloat16 or host.dtype.name.startswith("float8"):
        host = host.view(DType[f"uint{host.dtype.size_in_bits}"], host.shape)
    return np.array(host.to_numpy())


def _rows(array: NDArray[Any]) -> NDArray[Any]:
    return array.reshape(-1, array.shape[-1]) if array.size > 1 else array.reshape(array.size, 1)


def _numbers(array: NDArray[Any], dtype: str, values: Values) -> NDArray[np.float64]:
    if array.dtype == np.uint16 and dtype == "bfloat16":
        array = (array.astype(np.uint32) << 16).view(np.float32)
    elif array.dtype == np.uint8 and dtype.startswith("float8"):
        array = values[dtype][array]
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64)


def _row_error(actual: NDArray[Any], wanted: NDArray[Any]) -> float:
    """Where NaN is wanted, any value is right.

    A row is measured against at least a tenth of the usual one, since a sum may cancel.
    """
    with np.errstate(all="ignore"):
        is_right = np.isnan(wanted) | (actual == wanted)
        gaps = np.linalg.norm(np.where(is_right, 0, actual - wanted), axis=-1)
        sizes = np.linalg.norm(np.where(np.isfinite(wanted), wanted, 0), axis=-1)
        least = np.median(sizes[sizes > 0]) / 10 if sizes.any() else 1
        errors = np.nan_to_num(gaps / np.maximum(sizes, least), nan=np.inf, posinf=np.inf)
    return float(errors.max(initial=0))


def main() -> int:
    here = Path(__file__).parent
    op = json.loads((here / "op.json").read_text(encoding="utf-8"))
    if not (here / "values.npz").exists():
        if "target" in op:
            pretend(op["target"])
        try:
            session_for([op]).compile(graph_of([op]))
        except RuntimeError as error:
            print(f"{error.__cause__ or error}\n{op['kind']} does not compile.")
            return 1
        print(f"{op['kind']} compiles.")
        return 0
    values = dict(np.load(here / "values.npz"))
    (found,) = results_of(session_for([op]).load(graph_of([op])), [(op, values)])
    name, size, limit = worst = worst_error(found, values, op["limits"], op)
    print(
        f"{op['kind']}: the relative error of {name} is {size:.2e}, and the limit is {limit:.2e}."
    )
    return int(worst.is_wrong)


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    os._exit(status)  # with pretend GPUs, MAX aborts as Python shuts down
