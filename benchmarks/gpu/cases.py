"""One op with its operands, as files, and the evaluator's answer for them. MAX is not imported.

An op is the JSON that one_op.py takes, with the evaluator's `kind` and `plain` attributes.
A case holds `in0`, `in1`, ... in their declared types, and `shape0`, ... for the results.
"""

import gzip

import safetensors.torch
import torch

from maxparity.graph.data import Block, Op, TracedGraph, ValueType
from maxparity.graph.dims import Dims
from maxparity.graph.evaluator import Evaluator
from maxparity.graph.numbers import Memory

# Of a row's error, by the narrowest type that the op gives. A float32 product may be TF32.
LIMITS = {"float8_e4m3fn": 8e-2, "bfloat16": 2e-2, "float16": 4e-3, "float32": 2e-3}


def save(path, tensors):
    apart = {name: x.clone(memory_format=torch.contiguous_format) for name, x in tensors.items()}
    path.write_bytes(gzip.compress(safetensors.torch.save(apart), 1, mtime=0))


def load(path):
    return safetensors.torch.load(gzip.decompress(path.read_bytes()))


def cleaned(case):
    """Put zeros in what nothing has written, as MAX does. A recording has NaN there."""
    return {
        name: x.float().nan_to_num(0, torch.inf, -torch.inf).to(x.dtype)
        if x.is_floating_point()
        else x
        for name, x in case.items()
    }


def evaluated(op, case):
    """Return `out0`, ... for the results, and `after0`, ... for the buffers, as declared."""
    operands = [case[f"in{at}"].clone() for at in range(len(op["operands"]))]
    shapes = [x.shape for x in operands]
    shapes += [case[f"shape{at}"].tolist() for at in range(len(op["results"]))]
    types = {
        at: ValueType(kind["dtype"], Dims(map(str, shape)), kind["device"], kind["is_buffer"])
        for at, (kind, shape) in enumerate(zip(op["operands"] + op["results"], shapes, strict=True))
    }
    arguments, results = tuple(types)[: len(operands)], tuple(types)[len(operands) :]
    alone = Op(op["kind"], arguments, results, op["plain"])
    evaluator = Evaluator(TracedGraph("alone", Block(arguments, (alone,), results), types), None)
    given = [Memory(x) if types[at].is_buffer else x for at, x in enumerate(operands)]
    found = {f"out{at}": x for at, x in enumerate(evaluator.run(given, exact=False))}
    if evaluator.unknown:
        raise ValueError(f"The evaluator cannot compute {op['kind']}: {evaluator.failures}")
    return found | {f"after{at}": x for at, x in enumerate(operands) if types[at].is_buffer}


def limit_of(op):
    given = op["results"] + [kind for kind in op["operands"] if kind["is_buffer"]]
    return max(LIMITS.get(kind["dtype"], 0) for kind in given)


def error_of(actual, expected):
    """Take the worst row of any result. Where the evaluator has NaN, the kernel need not write."""
    return max(_row_error(actual[name].double(), x.double()) for name, x in expected.items())


def _row_error(actual, expected):
    """A row is measured against at least a tenth of the usual one, since a sum may cancel."""
    is_right = expected.isnan() | (actual == expected)
    if is_right.all():
        return 0.0
    gaps = torch.atleast_1d((actual - expected).masked_fill(is_right, 0)).norm(dim=-1)
    sizes = torch.atleast_1d(expected.nan_to_num(0, 0, 0)).norm(dim=-1)
    least = sizes[sizes > 0].median().nan_to_num(1.0) / 10
    return float((gaps / sizes.maximum(least)).nan_to_num(torch.inf, torch.inf).max())
