"""A port's own Mojo kernels. The evaluator runs the real one, or the port's PyTorch for it."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from maxparity import marks
from maxparity.candidate.compiled import hosted
from maxparity.candidate.compiled.kernel_host import KernelError, KernelHost
from maxparity.candidate.max_pipeline import kernel_paths
from maxparity.candidate.traced.spelling import Spelt, as_bits, from_bits
from maxparity.candidate.traced.tracing.kernel_checks import KernelChecker, stand_in
from maxparity.graph.data import Op, TracedGraph
from maxparity.graph.numbers import Memory, widened
from maxparity.records.graph import OwnKernel
from maxparity.records.verdict import Frame
from maxparity.store.dumps.tensors import Array

_REGISTERED = re.compile(r'@(?:\w+\.)*register\(\s*"([^"]+)"')
_log = logging.getLogger(__name__)


class OwnKernels:
    def __init__(self, is_pretend: bool) -> None:
        self._is_pretend = is_pretend
        self._host, self._is_told = KernelHost(), False
        self.checkers: dict[str, KernelChecker] = {}
        self.stood_in: set[str] = set()

    def computes(self, op: Op, graph: TracedGraph) -> bool:
        return self.is_own(op) and (op.kind in marks.stand_ins or self.can_run(op, graph))

    def libraries_for(self, op: Op, graph: TracedGraph) -> list[str]:
        """Name where the op's kernel may lie. A package that is built from a port is temporary."""
        if self.is_own(op):
            return self._folders
        built = {str(kernel_paths.package_of(folder)) for folder in kernel_paths.loaded.values()}
        return [path for path in graph.libraries if op.is_custom and path not in built]

    def can_run(self, op: Op, graph: TracedGraph) -> bool:
        devices = {graph.types[value].device for value in (*op.operands, *op.results)}
        return not self._is_pretend or devices == {"cpu:0"}

    def __call__(
        self, op: Op, graph: TracedGraph, operands: Sequence[Any], exact: bool
    ) -> list[Tensor]:
        if not self.can_run(op, graph):
            self.stood_in.add(op.kind)
            return stand_in(op, operands)
        given = [x[...] if isinstance(x, Memory) else x for x in operands]
        checker = self.checkers.setdefault(op.kind, KernelChecker(op, graph, self._run))
        with torch.no_grad():
            results, buffers = checker.run(op, graph, [widened(x).numpy() for x in given], exact)
        for operand, after in zip(operands, buffers, strict=True):
            if after is not None:
                operand[...] = widened(torch.from_numpy(after))
        return [_made_from(given, widened(torch.from_numpy(result))) for result in results]

    def records(self) -> Iterator[OwnKernel]:
        for name in sorted(self.checkers.keys() | self.stood_in):
            found = self.checkers[name].conclude() if name in self.checkers else {}
            yield OwnKernel(op=name, place=self._places[name], has_run=bool(found), **found)

    def close(self) -> None:
        self._host.close()

    def is_own(self, op: Op) -> bool:
        return op.is_custom and bool(kernel_paths.loaded) and op.kind in self._places

    @property
    def _folders(self) -> list[str]:
        return list(map(str, kernel_paths.loaded.values()))

    @cached_property
    def _places(self) -> dict[str, Frame]:
        """Say where each kernel is registered, from its port's folder on."""
        places = {}
        for folder in kernel_paths.loaded:
            for file in sorted(folder.rglob("*.mojo")):
                name, text = str(file.relative_to(folder.parents[1])), file.read_text("utf-8")
                for found in _REGISTERED.finditer(text):
                    places[found[1]] = Frame(file=name, line=text.count("\n", 0, found.start()) + 1)
        return places

    def _run(self, op: Spelt, operands: list[Array]) -> tuple[list[Array], list[Array | None]]:
        """Return the results, and each operand that is a buffer."""
        if not self._is_told:
            self._is_told = True
            _log.info("Compiling the port's own kernel alone, unless MAX has it cached")
        values = {
            f"in{at}": as_bits(torch.from_numpy(x), kind["dtype"])
            for at, (x, kind) in enumerate(zip(operands, op["operands"], strict=True))
        }
        try:
            found = self._host.call(hosted.results, op | {"libraries": self._folders}, values)
        except KernelError as error:
            raise ValueError(f"The kernel does not run alone: {str(error)[:400]}") from None

        def read(name: str, kind: Spelt) -> Array:
            return from_bits(found[name], kind["dtype"]).numpy()

        kinds = enumerate(op["operands"])
        buffers = [read(f"after{at}", kind) if kind["is_buffer"] else None for at, kind in kinds]
        return [read(f"out{at}", kind) for at, kind in enumerate(op["results"])], buffers


@torch.library.custom_op("maxparity::kernel", mutates_args=())
def _made_from(operands: list[Tensor], result: Tensor) -> Tensor:
    """Let a recording see the kernel as one operation on its operands."""
    return result.clone()
