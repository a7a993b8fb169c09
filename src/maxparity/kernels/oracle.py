"""What a kernel should give: the evaluator's op in float64, rounded only where its types round."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from maxparity.graph.data import NARROW, Block, Op, TracedGraph, ValueType
from maxparity.graph.dims import Dims
from maxparity.graph.evaluator import Evaluator, Pass
from maxparity.graph.numbers import Memory, narrowed, widened
from maxparity.graph.ops.indexing import LAST_FIRST
from maxparity.graph.ops.table import TABLE

# Of a row's relative error. A GPU may round the operands of a float32 product to TF32.
OF_A_BYTE, OF_TF32 = 8e-2, 2e-3
_LIMITS = {"bfloat16": 2e-2, "float16": 4e-3, "float32": 1e-4, "float64": 1e-10}


@contextmanager
def _in_float64() -> Iterator[None]:
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(usual)


def expected(
    op: Op, types: Sequence[ValueType], operands: Sequence[Tensor], shapes: Sequence[Sequence[int]]
) -> dict[str, Tensor]:
    """Return `out0`, ... for the results, and `after0`, ... for the buffers.

    `types` are those of the operands and then the results, which have those `shapes`. A value is
    NaN if the kernel need not write it, or if it depends on how a tie is broken.
    """
    found = _evaluated(op, types, operands, shapes)
    if all(kind.is_float for kind in types[len(operands) :]):
        return found
    token = LAST_FIRST.set(True)
    try:
        other = _evaluated(op, types, operands, shapes)
    finally:
        LAST_FIRST.reset(token)
    for name in (f"out{at}" for at in range(len(shapes))):
        own = found[name].double()
        is_open = ((own != other[name]) & ~own.isnan()).any(-1, keepdim=True)
        found[name] = own.masked_fill(is_open, torch.nan)
    return found


def limits_of(op: Op, types: Sequence[ValueType]) -> dict[str, float]:
    """A result is as coarse as its own type, or as the narrowest that the kernel computes in."""
    operands, results = types[: len(op.operands)], types[len(op.operands) :]
    floors = [_limit(kind) for kind in operands if kind.dtype in NARROW or kind.is_buffer]
    floors += [OF_TF32 for kind in types if kind.device.startswith("gpu")]
    floor = OF_A_BYTE if TABLE[op.kind].rounds else max(floors, default=0)
    named = {f"out{at}": kind for at, kind in enumerate(results)}
    named |= {f"after{at}": kind for at, kind in enumerate(operands) if kind.is_buffer}
    return {name: _limit(kind) and max(_limit(kind), floor) for name, kind in named.items()}


def _limit(kind: ValueType) -> float:
    """A byte may hold two floats of four bits. Other whole numbers must be equal."""
    is_a_byte = kind.dtype == "uint8" or kind.dtype.startswith("float8")
    return OF_A_BYTE if is_a_byte else _LIMITS.get(kind.dtype, 0)


def _evaluated(
    op: Op, types: Sequence[ValueType], operands: Sequence[Tensor], shapes: Sequence[Sequence[int]]
) -> dict[str, Tensor]:
    sized = zip(types, [*(x.shape for x in operands), *shapes], strict=True)
    kinds = {
        at: replace(kind, dims=Dims(map(str, shape))) for at, (kind, shape) in enumerate(sized)
    }
    given, results = tuple(kinds)[: len(operands)], tuple(kinds)[len(operands) :]
    alone = replace(op, operands=given, results=results)
    graph = TracedGraph("alone", Block(given, (alone,), results), kinds)
    run = Pass(Evaluator(graph, {}.__getitem__), exact=False)  # type: ignore[arg-type]
    run.as_meant = True
    buffers = {
        at: narrowed(x, kinds[at].dtype).clone()
        for at, x in enumerate(operands)
        if kinds[at].is_buffer
    }
    run.values = dict(enumerate(operands)) | {at: Memory(x) for at, x in buffers.items()}
    with _in_float64(), torch.no_grad():
        run.compute(alone)
        found = {f"out{at}": widened(run.read(value)) for at, value in enumerate(results)}
    return found | {f"after{at}": x for at, x in buffers.items()}
