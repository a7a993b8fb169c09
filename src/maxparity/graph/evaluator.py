"""Computes a traced graph in PyTorch, exactly or as declared.

Whatever depends on weights alone is computed when an op needs it, and kept only within a budget.
So a large model is widened one weight at a time.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, Protocol

import torch
from torch import Tensor

from maxparity.errors import raise_if_out_of_memory
from maxparity.graph import ops as _every_op  # noqa: F401
from maxparity.graph.data import CONSTANT, WEIGHT, Block, Constant, Op, TracedGraph, ValueType
from maxparity.graph.dims import Dims, size_of
from maxparity.graph.numbers import Memory, padded, rounded, widened
from maxparity.graph.ops.table import TABLE, Mail, RunError, evidence_of
from maxparity.graph.schedule import fixed_values, steps_of
from maxparity.store.dumps.spill import Spill

KEPT_BYTES = 1 << 30  # of widened weights and tables, from one pass to the next

Value = Tensor | Memory
Weights = Callable[[str, bool], Tensor]  # takes a name, and whether the evaluation is exact
Watch = Callable[["Pass", Op], None]  # called before and after each op

_log = logging.getLogger(__name__)


class OtherOps(Protocol):
    """Computes ops that are not MAX's own."""

    def computes(self, op: Op, graph: TracedGraph) -> bool: ...

    def __call__(
        self, op: Op, graph: TracedGraph, operands: Sequence[Any], exact: bool
    ) -> list[Tensor]: ...


class OpError(Exception):
    """An op stopped the pass, as it would in MAX."""

    def __init__(self, op: Op, reason: str) -> None:
        super().__init__(f"{op.kind}: {reason.strip()}")
        self.op = op


class StopEvaluation(BaseException):
    """A watcher raises it once the rest is of no interest. No handler in a port may catch it."""


class Evaluator:
    def __init__(self, graph: TracedGraph, weights: Weights, other: OtherOps | None = None) -> None:
        self.graph, self.weights, self.fixed = graph, weights, fixed_values(graph)
        self.steps = cache(partial(steps_of, graph, fixed=self.fixed))
        self.results = frozenset(graph.body.results)
        self.other = {op: other for op in graph.body.walk() if other and other.computes(op, graph)}
        # Seeded noise stands in for the results of these, so that all other ops can be judged.
        self.unknown = {op for op in graph.body.walk() if evidence_of(op, graph) == "unknown"}
        self.unknown -= self.other.keys()
        self.failures: dict[Op, str] = {}  # why it could not compute those of them that it knows
        self._kept: dict[tuple[int, bool], Tensor] = {}
        self._kept_bytes, self._kept_exact = 0, True

    def start(self, inputs: Sequence[Value], exact: bool) -> "Pass":
        if exact != self._kept_exact:
            self._kept, self._kept_bytes, self._kept_exact = {}, 0, exact
        started = Pass(self, exact)
        for at, (value, given) in enumerate(zip(self.graph.body.arguments, inputs, strict=True)):
            if not started.bind(value, given):
                shape, wanted = list(given.shape), self.graph.types[value]
                raise ValueError(f"Input {at} has the shape {shape}, and the graph takes {wanted}.")
        return started

    def run(self, inputs: Sequence[Value], exact: bool) -> list[Tensor]:
        return self.start(inputs, exact).run()

    def fixed_value(self, value: int, wide: bool, exact: bool) -> Tensor:
        if (found := self._kept.get((value, wide))) is None:
            found = Pass(self, exact).compute_fixed(value)
            found = widened(found) if wide else found
            if self._kept_bytes + found.nbytes <= KEPT_BYTES or found.nbytes < 1024:
                self._kept[value, wide] = found
                self._kept_bytes += found.nbytes
        return found


class Pass:
    """One run through a graph."""

    def __init__(self, evaluator: Evaluator, exact: bool) -> None:
        self.evaluator, self.exact, self.types = evaluator, exact, evaluator.graph.types
        self.values: dict[int, Any] = {}
        self.sizes: dict[str, int] = {}
        self._mail: Mail = defaultdict(dict)
        self._short: set[int] = set()  # values that hold only their rows in use
        self.takes_other_rows = False  # than the sizes that it has learnt
        self.as_meant = False  # it leaves out the known faults of MAX's kernels
        self.before: Watch | None = None
        self.after: Watch | None = None
        self._spill = Spill()

    def run(self) -> list[Tensor]:
        with torch.no_grad():
            return self._run_block(self.evaluator.graph.body)

    def read(self, value: int, wide: bool = True, whole: bool = True) -> Any:
        if (found := self.values.get(value)) is None:
            return self.evaluator.fixed_value(value, wide, self.exact)
        if whole and value in self._short:
            found = padded(found, self._shape(self.types[value].dims))
        return widened(found) if wide and isinstance(found, Tensor) else found

    def bind(self, value: int, given: Value, may_be_short: bool = False) -> bool:
        """Hold a value, learn its symbols' sizes, and say whether it has the declared shape."""
        self.values[value], kind = given, self.types[value]
        if kind.is_buffer and kind.dtype == "uint8":
            return True  # a signal buffer, which a pretend GPU does not allocate
        if len(kind.dims) != len(given.shape):
            return False
        for dim, size in zip(kind.dims, given.shape, strict=True):
            if (expected := self.size(dim)) < 0 or (self.takes_other_rows and not dim.isdigit()):
                self.sizes[dim] = size
            elif may_be_short and size < expected:
                self._short.add(value)
            elif expected != size:
                return False
        return True

    def size(self, dim: str) -> int:
        """Return -1 for a size that is not known yet."""
        if (known := self.sizes.get(dim)) is not None:
            return known
        with suppress(KeyError):
            return size_of(dim, self.sizes)
        return -1

    def compute_fixed(self, value: int) -> Tensor:
        if value not in self.values:
            op = self.evaluator.fixed[value]
            for operand in op.operands:
                self.compute_fixed(operand)
            self.apply(op)
        found: Tensor = self.values[value]
        return found

    def adopt(self, other: "Pass", values: Mapping[int, Any]) -> None:
        """Know the sizes that the other knows, and hold those values."""
        self.values, self.sizes, self._short = dict(values), dict(other.sizes), set(other._short)
        self._mail.update({kind: dict(sent) for kind, sent in other._mail.items()})
        self.takes_other_rows = True

    def compute(self, op: Op) -> None:
        self.hold(op, self.results_of(op))

    def apply(self, op: Op) -> None:
        if op not in self.evaluator.unknown:
            try:
                return self.compute(op)
            except RunError as error:
                if not self.evaluator.unknown:  # else a stand-in may have led to it
                    raise OpError(op, str(error)) from None
            except (RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
                raise_if_out_of_memory()
                _log.warning("The op %s could not be evaluated: %r", op.kind, error)
                self.evaluator.failures[op] = str(error).partition("\n")[0][:200]
            self.evaluator.unknown.add(op)
        for value in op.results:
            self.bind(value, self._stand_in(self.types[value]))
        return None

    def _run_block(self, block: Block, *arguments: Tensor) -> list[Tensor]:
        outer = dict(self.sizes)  # a size that the data decide may differ in each turn of a loop
        for value, given in zip(block.arguments, arguments, strict=False):
            self.bind(value, given)
        for op, dropped in self.evaluator.steps(block):
            if self.before:
                self.before(self, op)
            self.apply(op)
            if self.after:
                self.after(self, op)
            for value in dropped:
                self.values.pop(value, None)
        if block is not self.evaluator.graph.body:
            self.sizes = outer
        return [self.read(value, wide=False) for value in block.results]

    def results_of(self, op: Op) -> Sequence[Any]:
        if op.kind == WEIGHT:
            weight = self.evaluator.weights(op.attributes["name"], self.exact)
            kind = self.types[op.results[0]]
            dtype = getattr(torch, kind.dtype)
            if dtype == torch.uint8 or dtype.itemsize == weight.itemsize:  # MAX binds the bytes
                weight = weight if weight.dtype == dtype else weight.flatten().view(dtype)
            return [weight.reshape(self._shape(kind.dims))]
        if op.kind == CONSTANT:
            return [self._constant(op.attributes["value"], self.types[op.results[0]])]
        if other := self.evaluator.other.get(op):
            return self._rounded(
                op, other(op, self.evaluator.graph, list(map(self.read, op.operands)), self.exact)
            )
        definition = TABLE[op.kind]
        whole = not self._goes_by_rows(op)
        operands = [self.read(value, definition.widens, whole) for value in op.operands]
        found = definition.compute(*operands, **self._keywords(op, definition.keywords))
        results = [found] if isinstance(found, Tensor) else found or []
        return results if definition.moves else self._rounded(op, results)

    def _rounded(self, op: Op, results: Sequence[Tensor]) -> list[Value]:
        return [
            self._as_declared(x, self.types[v]) for v, x in zip(op.results, results, strict=True)
        ]

    def _goes_by_rows(self, op: Op) -> bool:
        """Say whether it leaves out unused rows, which no whole operand may have then."""
        if op.kind not in TABLE or not TABLE[op.kind].by_rows:
            return False
        if not (short := self._short.intersection(op.operands)):
            return self.evaluator.graph.has_state(op)  # it fills the buffer
        whole = [self.types[value].dims[:1] for value in op.operands if value not in short]
        return all(self.types[value].dims[:1] not in whole for value in short)

    def hold(self, op: Op, results: Sequence[Value]) -> None:
        by_rows = self._goes_by_rows(op)
        for value, result in zip(op.results, results, strict=True):
            if not self.bind(value, result, by_rows):
                raise ValueError(f"the result is {list(result.shape)}, not {self.types[value]}")
            if value in self.evaluator.results and isinstance(result, Tensor):
                self.values[value] = self._spill.keep(result)

    def _keywords(self, op: Op, wanted: frozenset[str]) -> Mapping[str, Any]:
        keywords = {
            name: [size_of(dim, self.sizes) for dim in value] if isinstance(value, Dims) else value
            for name, value in op.attributes.items()
            if name in wanted
        }
        if "shapes" in wanted:
            keywords["shapes"] = [self._shape(self.types[value].dims) for value in op.results]
        if "declared" in wanted:
            dtype = self.types[op.operands[0]].dtype
            keywords["declared"] = partial(rounded, dtype=dtype, exact=self.exact)
        if "exact" in wanted:
            keywords["exact"] = self.exact
        if "cpu_faults" in wanted:
            is_on_cpu = self.types[op.operands[0]].device.startswith("cpu")
            keywords["cpu_faults"] = is_on_cpu and not self.as_meant
        if "dtypes" in wanted:
            keywords["dtypes"] = tuple(self.types[value].dtype for value in op.results)
        if "device" in wanted:
            keywords["device"] = int(self.types[op.operands[0]].device.partition(":")[2])
        if "mail" in wanted:
            keywords["mail"] = self._mail
        if "blocks" in wanted:
            keywords["blocks"] = [partial(self._run_block, block) for block in op.blocks]
        return keywords

    def _shape(self, dims: Dims) -> tuple[int, ...]:
        return tuple(map(self.size, dims))

    def _as_declared(self, result: Tensor, kind: ValueType) -> Value:
        result = rounded(result, kind.dtype, self.exact)
        if not kind.is_buffer:
            return result
        return Memory(result if self.exact else result.to(getattr(torch, kind.dtype)))

    def _constant(self, constant: Constant, kind: ValueType) -> Tensor:
        if self.exact and constant.written is not None:
            return torch.tensor(constant.written, dtype=torch.float32)
        return held(constant, kind)

    def _stand_in(self, kind: ValueType) -> Value:
        shape = [1 if size < 0 else size for size in self._shape(kind.dims)]
        found = torch.zeros(shape, dtype=torch.bool if kind.dtype == "bool" else torch.long)
        if kind.is_float:
            found = torch.randn(shape, generator=torch.Generator().manual_seed(0))
            with suppress(AttributeError, RuntimeError):  # PyTorch lacks some of MAX's types
                found = rounded(found, kind.dtype, self.exact)
        return Memory(found) if kind.is_buffer else found


def held(constant: Constant, kind: ValueType) -> Tensor:
    """Return a constant as the graph holds it."""
    dtype, shape = getattr(torch, kind.dtype), [int(dim) for dim in kind.dims]
    if not constant.data.size:
        return torch.empty(shape, dtype=dtype)
    return torch.from_numpy(constant.data).view(dtype).reshape(shape)
