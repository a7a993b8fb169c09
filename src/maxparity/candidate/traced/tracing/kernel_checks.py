"""Looks for what a port's own kernel gets wrong, on the model's values and at awkward sizes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from maxparity import marks
from maxparity.candidate.traced.spelling import spelt
from maxparity.compare.measure.metrics import relative_error
from maxparity.graph.data import NARROW, Op, TracedGraph
from maxparity.store.dumps.tensors import Array

Run = Callable[[dict[str, Any], list[Array]], tuple[list[Array], list[Array | None]]]

LIMIT, NARROW_LIMIT = 1e-3, 5e-2  # of a row's error against the port's own PyTorch
ODD_SIZES = (1, 3, 7, 13, 67)  # no vector width divides them


def stand_in(op: Op, operands: Sequence[Any]) -> list[torch.Tensor]:
    """Compute the op with the port's own PyTorch for it."""
    found = marks.stand_ins[op.kind](*operands, **op.attributes)
    return [found] if isinstance(found, torch.Tensor) else list(found or ())


class KernelChecker:
    def __init__(self, op: Op, graph: TracedGraph, run: Run) -> None:
        self._op, self._graph, self._run = op, graph, run
        self._first: list[Array] = []
        self.fault = ""
        self.inputs: list[Array] = []  # that show it
        self.rounds = False  # even in the exact evaluation, since it does not compile for float32

    def run(
        self, op: Op, graph: TracedGraph, operands: list[Array], exact: bool
    ) -> tuple[list[Array], list[Array | None]]:
        declared = spelt(op, graph)
        wanted = spelt(op, graph, widens=exact and not self.rounds)
        try:
            results, buffers = self._run(wanted, operands)
        except ValueError:
            if wanted == declared:
                raise
            self.rounds = True
            results, buffers = self._run(declared, operands)
        self._first = self._first or [x.copy() for x in operands]
        if not self.fault and (fault := _fault(op, graph, operands, results)):
            self.fault, self.inputs = fault, [x.copy() for x in operands]
        return results, buffers

    def conclude(self) -> dict[str, str]:
        """A kernel that is right for this model is also tried at sizes that the model lacks."""
        latent = ""
        if not self.fault and self._first:
            with suppress(ValueError):  # it may need its sizes while it compiles
                latent = next(self._at_odd_sizes(), "")
        return {"fault": self.fault, "fault_elsewhere": latent}

    def _at_odd_sizes(self) -> Iterator[str]:
        op = spelt(self._op, self._graph, frees_sizes=True)
        if any("float" not in kind["dtype"] or kind["is_buffer"] for kind in op["operands"]):
            return  # offsets and indices would no longer fit
        for size in ODD_SIZES:
            shapes = [
                [n if isinstance(n, int) else size for n in k["shape"]] for k in op["operands"]
            ]
            operands = list(map(np.resize, self._first, shapes))
            if fault := _fault(self._op, self._graph, operands, self._run(op, operands)[0]):
                yield fault


def _fault(op: Op, graph: TracedGraph, operands: list[Array], results: list[Array]) -> str:
    if not all(np.isfinite(x).all() for x in operands):
        return ""
    shapes = " and ".join(str(list(x.shape)) for x in operands)
    expected: list[Any] = [None] * len(results)
    if op.kind in marks.stand_ins and not graph.has_state(op):
        expected = [x.numpy() for x in stand_in(op, list(map(torch.tensor, operands)))]
    for value, result, wanted in zip(op.results, results, expected, strict=True):
        is_unwritten = np.isnan(result) & (True if wanted is None else ~np.isnan(wanted))
        if is_unwritten.any():
            first = np.argwhere(is_unwritten)[0].tolist()
            return (
                f"Given finite inputs of {shapes}, it leaves {is_unwritten.sum()} of {result.size} "
                f"values as NaN, from {first} on. Its output is filled with NaN beforehand, so it "
                "may never write them."
            )
        if wanted is not None and result.size:
            rows = (
                x.reshape(-1, x.shape[-1] if x.ndim else 1).astype(np.float32)
                for x in (result, wanted)
            )
            error = relative_error(*rows)
            if not error.max() <= (NARROW_LIMIT if graph.types[value].dtype in NARROW else LIMIT):
                return (
                    f"Given inputs of {shapes}, it differs from the port's own PyTorch for it by "
                    f"{error.max():.2g}, in row {error.argmax()}."
                )
    return ""
