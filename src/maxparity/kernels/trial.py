"""Runs one compiled op on recorded cases, in a process of its own."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from maxparity.candidate.compiled import hosted
from maxparity.candidate.compiled.kernel_host import KernelCrash, KernelError, KernelHost
from maxparity.candidate.traced.distinct_ops import Distinct
from maxparity.candidate.traced.spelling import as_bits, fed_values, meanings_of_bits
from maxparity.errors import raise_if_out_of_memory
from maxparity.graph.numbers import widened
from maxparity.graph.ops.table import TABLE
from maxparity.kernels.oracle import expected, limits_of
from maxparity.kernels.recording import Case
from maxparity.records.kernels import Batch, Failure, Way
from maxparity.store.dumps.tensors import Array

OUTLIER, OUTLIER_EVERY = 30, 61  # a factor, and the columns that get it
# What a freed page may still hold. A kernel may rightly read it and give it no weight, which NaN
# would not survive. Every float of 8 bits holds it.
POISON = 192.0
HANG_SECONDS = 120


class Trial:
    def __init__(
        self, distinct: Distinct, load: Callable[[], None], host: KernelHost, scratch: Path
    ) -> None:
        """`load` has the host load the kernel, unless it has."""
        self._load = load
        self._op, self._spelt, self._host = distinct.op, distinct.kernel.spelt, host
        evaluator, op = distinct.program.evaluator, self._op
        self._types = [evaluator.graph.types[value] for value in (*op.operands, *op.results)]
        self.limits = limits_of(op, self._types)
        self.failing: dict[str, Array] = {}  # the values of the last case that failed

        def fixed(value: int) -> Tensor:
            return evaluator.fixed_value(value, wide=False, exact=False)

        self._fixed = {at: fixed(v) for at, v in enumerate(op.operands) if v in evaluator.fixed}
        if TABLE[op.kind].widens:  # once, and not for each case
            self._fixed = {at: _wide(x) for at, x in self._fixed.items()}
        self.shared = meanings_of_bits(self._spelt) | {
            name: as_bits(fixed(value), evaluator.graph.types[value].dtype)
            for name, value in fed_values(op, evaluator)
            if value in evaluator.fixed
        }
        self._file = scratch / "shared.npz"
        np.savez(self._file, allow_pickle=False, **self.shared)

    def outcomes(
        self, batch: Batch, case: Case, only: Way | None = None
    ) -> Iterator[Failure | None]:
        """Yield None for each way in which the kernel is right."""
        for way, values in self._ways(case):
            if only in (None, way):
                yield self._run(batch, way, values)

    def _ways(self, case: Case) -> Iterator[tuple[Way, dict[str, Array]]]:
        given = {
            at: torch.from_numpy(case[f"in{at}"]).view(getattr(torch, kind.dtype))
            for at, kind in enumerate(self._types)
            if f"in{at}" in case
        }
        shapes = [case[f"shape{at}"].tolist() for at in range(len(self._op.results))]
        plain = self._values(given, shapes, 0)
        results = [plain[f"out{at}"] for at in range(len(shapes))]
        if results and all(np.isnan(x).all() for x in results):
            return  # nothing would be compared
        yield "plain", plain
        yield "again", plain
        if any(x.is_floating_point() and x.isnan().any() for x in given.values()):
            yield "poisoned", self._values(given, shapes, POISON)
        tokens = (at for at, x in given.items() if x.is_floating_point() and x.itemsize > 1)
        for at in [at for at in tokens if given[at].ndim > 1 and not self._types[at].is_buffer][:1]:
            is_outlier = torch.arange(given[at].shape[-1]) % OUTLIER_EVERY == 5
            given[at] = torch.where(is_outlier, given[at] * OUTLIER, given[at])
            yield "outliers", self._values(given, shapes, 0)

    def _values(
        self, given: dict[int, Tensor], shapes: list[list[int]], unwritten: float
    ) -> dict[str, Array]:
        """Fill what nothing has written. The oracle keeps a tensor's NaN, to skip unused rows."""
        values, known = {}, dict(self._fixed)
        for at, x in given.items():
            kind, filled = self._types[at], x
            if x.is_floating_point():
                filled = torch.where(x.isnan(), torch.tensor(unwritten).to(x.dtype), x)
            values[f"in{at}"] = as_bits(filled, kind.dtype)
            known[at] = filled if kind.is_buffer else _wide(x)
        operands = [known[at] for at in range(len(self._op.operands))]
        for name, x in expected(self._op, self._types, operands, shapes).items():
            values[name] = as_bits(x, str(x.dtype).removeprefix("torch."))
        return values

    def _run(self, batch: Batch, way: Way, values: dict[str, Array]) -> Failure | None:
        try:
            self._load()
            arguments = self._spelt, self._file, values, self.limits
            worst = self._host.call(hosted.worst_error, *arguments, seconds=HANG_SECONDS)
            if not worst.is_wrong:
                return None
            failure = Failure(batch=batch, way=way, error=worst.size, limit=worst.limit)
        except KernelError as error:
            raise_if_out_of_memory()
            crash = " ".join(str(error).split())[:400]
            is_raised = not isinstance(error, KernelCrash)
            failure = Failure(batch=batch, way=way, crash=crash, is_raised=is_raised)
        self._host.close()  # the kernel may have overwritten anything there
        self.failing = values
        return failure


def _wide(x: Tensor) -> Tensor:
    return x.double() if x.is_floating_point() else widened(x)
