"""A port's own Mojo kernels. The evaluator runs the real one, or the port's PyTorch for it."""

import logging
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import Tensor

from maxparity import marks
from maxparity.candidate.compiled import kernel_host
from maxparity.candidate.max_pipeline import kernel_paths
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
        self._host: list[tuple[subprocess.Popen[bytes], Connection]] = []  # once it is needed
        self.checkers: dict[str, KernelChecker] = {}
        self.stood_in: set[str] = set()

    def computes(self, op: Op, graph: TracedGraph) -> bool:
        is_own = op.spelling is not None and "symbol" in op.spelling.attributes
        if not (is_own and kernel_paths.loaded and op.kind in self._places):
            return False
        return op.kind in marks.stand_ins or self.can_run(op, graph)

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
        for process, connection in self._host:
            with process, connection, suppress(OSError):
                connection.send(None)
        self._host.clear()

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

    def _run(self, op: dict[str, Any], operands: list[Array]) -> Any:
        if not self._host:
            _log.info("Compiling the port's own kernel alone, unless MAX has it cached")
            ours, theirs = Pipe()
            command = [sys.executable, "-P", "-m", kernel_host.__name__, str(theirs.fileno())]
            variables = os.environ | {"MODULAR_DEBUG_DEVICE_ALLOCATOR": "poison-all"}
            with theirs:
                process = subprocess.Popen(command, pass_fds=[theirs.fileno()], env=variables)
            self._host.append((process, ours))
        connection, folders = self._host[0][1], list(map(str, kernel_paths.loaded.values()))
        try:
            connection.send((op | {"folders": folders}, operands))
            answer = connection.recv()
        except (EOFError, OSError):
            self.close()
            answer = "its process crashed"
        if isinstance(answer, str):
            raise ValueError(f"The kernel does not run alone: {answer[:400]}")
        return answer


@torch.library.custom_op("maxparity::kernel", mutates_args=())
def _made_from(operands: list[Tensor], result: Tensor) -> Tensor:
    """Let a recording see the kernel as one operation on its operands."""
    return result.clone()
