"""A graph as plain data. Values are numbers, subgraphs are inlined, and chains are left out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from maxparity.graph.dims import Dims
from maxparity.records.graph import OpRow
from maxparity.store.dumps.tensors import Array

NARROW = ("bfloat16", "float16")  # what the exact evaluation widens
CONSTANT, WEIGHT = "constant", "constant.external"  # with the attribute `value`, and `name`


@dataclass(frozen=True)
class ValueType:
    dtype: str  # as PyTorch names it
    dims: Dims
    device: str = "cpu:0"
    is_buffer: bool = False
    layout: str = ""  # of a convolution's filter

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(self.dims)}] on {self.device}"


@dataclass(frozen=True)
class Constant:
    data: Array  # the bytes that the graph holds
    written: Array | None = None  # the Python numbers that were cut to make them


@dataclass(frozen=True)
class Spelling:
    """An op as MAX's intermediate language writes it, from which it can be built again."""

    name: str
    attributes: Mapping[str, str]
    is_chained: bool = False

    @property
    def described(self) -> dict[str, Any]:
        """As one_op.py takes it."""
        attributes = {k: v for k, v in self.attributes.items() if k != "outputParamDecls"}
        return {"name": self.name, "attributes": attributes, "is_chained": self.is_chained}


@dataclass(frozen=True, eq=False)
class Op:
    kind: str
    operands: tuple[int, ...]
    results: tuple[int, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    blocks: tuple["Block", ...] = ()  # of a branch or a loop
    module: str = ""  # the innermost that was running
    source: int = 0  # an index among the trace's sources
    spelling: Spelling | None = None

    @property
    def is_custom(self) -> bool:
        """Say whether MAX finds its kernel by name."""
        return self.spelling is not None and "symbol" in self.spelling.attributes

    def reads(self) -> Iterator[int]:
        """Yield the operands, and every value that its blocks use."""
        yield from self.operands
        for block in self.blocks:
            yield from block.results
            for op in block.ops:
                yield from op.reads()


@dataclass(frozen=True, eq=False)
class Block:
    arguments: tuple[int, ...]
    ops: tuple[Op, ...]  # each comes after those that it depends on
    results: tuple[int, ...]

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            for block in op.blocks:
                yield from block.walk()
            yield op


@dataclass(frozen=True, eq=False)
class TracedGraph:
    name: str
    body: Block
    types: Mapping[int, ValueType]
    libraries: tuple[str, ...] = ()  # of kernels that are not built into MAX

    def has_state(self, op: Op) -> bool:
        return any(self.types[value].is_buffer for value in (*op.reads(), *op.results))


def identity_of(op: Op | OpRow) -> tuple[object, ...]:
    """Give what an op and its stored row share, and no other op has."""
    return op.kind, *op.results, *op.operands[:1]
