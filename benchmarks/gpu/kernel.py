"""Compiles one recorded op with symbolic sizes, and holds it to the evaluator on each case.

    python -m benchmarks.gpu.kernel FOLDER

It adds a line to errors.jsonl for each case, so a crash shows where it happened.
"""

import json
import sys
from pathlib import Path

import torch
from max.driver import CPU, Buffer
from max.dtype import DType
from max.engine import InferenceSession
from max.graph import Graph

from benchmarks.gpu import cases
from maxparity.candidate.compiled.one_op import add_op, constant_of, device_named, type_of
from maxparity.candidate.traced.tracing.program import to_torch
from maxparity.graph.numbers import widened

OUTLIER = 30


class Kernel:
    def __init__(self, op, fixed):
        self._op = op
        self._fed = {at: k for at, k in enumerate(op["operands"]) if not k["is_constant"]}
        known = {dim for kind in self._fed.values() for dim in kind["shape"]}
        # A size that only a result has comes in as the length of one more input.
        self._sizes = {
            dim: (f"shape{at}", axis)
            for at, kind in enumerate(op["results"])
            for axis, dim in enumerate(kind["shape"])
            if isinstance(dim, str) and dim not in known
        }
        sized = {"dtype": "uint8", "device": "cpu:0", "is_buffer": False}
        kinds = [*self._fed.values(), *(sized | {"shape": [dim]} for dim in self._sizes)]
        with Graph("one_op", input_types=list(map(type_of, kinds))) as graph:
            inputs = dict(zip(self._fed, graph.inputs, strict=False))
            operands = [
                inputs[at] if at in inputs else constant_of(widened(fixed[f"in{at}"]).numpy(), kind)
                for at, kind in enumerate(op["operands"])
            ]
            graph.output(*add_op(graph, op, operands))
        names = sorted({kind["device"] for kind in op["operands"] + op["results"]})
        self._model = InferenceSession(devices=list(map(device_named, names))).load(graph)

    def __call__(self, case):
        given = {at: _buffer(case[f"in{at}"], kind) for at, kind in self._fed.items()}
        sizes = [Buffer(DType.uint8, [int(case[name][at])]) for name, at in self._sizes.values()]
        results = self._model.execute(*given.values(), *sizes)
        found = {f"out{at}": result for at, result in enumerate(results)}
        found |= {f"after{at}": given[at] for at, kind in self._fed.items() if kind["is_buffer"]}
        return {name: to_torch(buffer.to(CPU())).clone() for name, buffer in found.items()}


def _buffer(x, kind):
    dtype, device = getattr(DType, kind["dtype"]), device_named(kind["device"])
    if not x.numel():
        return Buffer(dtype, list(x.shape), device)
    raw = Buffer.from_dlpack(x.flatten().clone().view(torch.uint8))
    moved = raw.view(dtype, list(x.shape)).to(device)
    device.synchronize()  # the copy reads `raw` in the background
    return moved


def _with_outliers(x):
    if x.dtype not in (torch.bfloat16, torch.float16, torch.float32) or not x.ndim:
        return x
    return x * torch.where(torch.arange(x.shape[-1]) % 61 == 5, OUTLIER, 1).to(x.dtype)


def main(folder):
    op, fixed = json.loads((folder / "op.json").read_text()), cases.load(folder / "fixed.gz")
    kernel = Kernel(op, fixed)
    with (folder / "errors.jsonl").open("w", buffering=1) as log:
        for path in sorted(folder.glob("*.case"), key=lambda path: path.stat().st_mtime_ns):
            poisoned = cases.load(path) | fixed
            clean = cases.cleaned(poisoned)
            wide = clean | {"in0": _with_outliers(clean["in0"])}
            first, expected = kernel(clean), cases.evaluated(op, clean)
            written = {name: ~x.double().isnan() for name, x in expected.items()}
            repeated = {k: x.double().where(written[k], torch.nan) for k, x in first.items()}
            errors = {
                "plain": cases.error_of(first, expected),
                "again": cases.error_of(kernel(clean), repeated),
                "outliers": cases.error_of(kernel(wide), cases.evaluated(op, wide)),
                "poisoned": cases.error_of(kernel(poisoned), cases.evaluated(op, poisoned)),
            }
            cases.save(path.with_suffix(".answer"), first)
            log.write(json.dumps({"case": path.stem, "errors": errors}) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
