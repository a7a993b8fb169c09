"""The table of ops.

An op is a function of its operands. Its keyword-only parameters are the attributes that it
understands, so one with any other attribute is unknown, and is never guessed. It may also ask for
`shapes`, those of its results with -1 for a size that the data decide; for `declared`, which rounds
as the type of its first operand does; for `cpu_faults`, which is true if it is to make the mistakes
of the CPU's kernel; for `blocks`; for
`dtypes`, those of its results; for `device`, its first operand's; for the pass's `mail`; and for
`exact`, which is true in the evaluation in which it must not round activations.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor

from maxparity.graph.data import CONSTANT, WEIGHT, Op, TracedGraph, ValueType
from maxparity.records.graph import Evidence
from maxparity.records.remarks import Remark

F = TypeVar("F", bound=Callable[..., Any])
Shapes = list[tuple[int, ...]]
Round = Callable[[Tensor], Tensor]
Mail = dict[str, dict[int, Any]]  # what devices have sent each other, by kind and sender
# Takes an op's attributes and the types of its operands.
EvidenceFor = Callable[[Mapping[str, Any], list[ValueType]], Evidence]
# What check_kernels does with an op. It `runs` alone; or it only `compiles`, if the form of its
# results is the kernel's own; or it `lays_out` a weight, and runs with the op that reads that; or
# the compiler `fuses` it into others.
Alone = Literal["runs", "compiles", "lays_out", "fuses"]


class Use(NamedTuple):
    """What a kernel's limits depend on."""

    attributes: Mapping[str, Any]
    operands: list[ValueType]
    architecture: str  # of the GPU, and empty for a CPU
    defines: Mapping[str, Any]  # that the pipeline sets for the compiler

    def size(self, operand: int, axis: int) -> int:
        """Return 0 for one that is known only as it runs."""
        dim = self.operands[operand].dims[axis]
        return int(dim) if dim.isdigit() else 0

    @property
    def generation(self) -> int:
        """Return 9 for Hopper, 10 for Blackwell, and 0 for what is not NVIDIA's."""
        found = re.match(r"sm_(\d+)\d", self.architecture)
        return int(found[1]) if found else 0

    @property
    def warp(self) -> int:
        return 64 if self.architecture.startswith("gfx9") else 32

    def vector(self, operand: int) -> int:
        """Count the values of that operand which a thread loads at once."""
        vector_bytes = 32 if self.generation == 10 else 16
        return vector_bytes // int(getattr(torch, self.operands[operand].dtype).itemsize)


Limit = Callable[[Use], Remark | None]  # it names a limit of the kernel that the op passes


class RunError(Exception):
    """The graph asks for something that MAX, too, would stop at."""


@dataclass(frozen=True)
class Definition:
    compute: Callable[..., Any]
    evidence: Evidence | EvidenceFor
    moves: bool  # it only moves values, so its results need no rounding
    widens: bool  # its operands are widened first
    keywords: frozenset[str]
    neutral: frozenset[str]  # attributes that change no value
    by_rows: bool  # it takes and gives only the rows in use, of a buffer that has room for more
    rounds: str | None  # what it rounds as declared, if no result's type shows that
    routes: bool  # it chooses experts. Its last operands are the bias of that choice and a factor
    alone: Alone
    limit: Limit


TABLE: dict[str, Definition] = {}


def op(
    *kinds: str,
    evidence: Evidence | EvidenceFor,
    moves: bool = False,
    widens: bool = True,
    neutral: Iterable[str] = (),
    by_rows: bool = False,
    rounds: str | None = None,
    routes: bool = False,
    alone: Alone | None = None,
    limit: Limit = lambda _: None,
) -> Callable[[F], F]:
    def register(compute: F) -> F:
        parameters = inspect.signature(compute).parameters.values()
        keywords = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        definition = Definition(
            compute,
            evidence,
            moves,
            widens and not moves,
            keywords,
            frozenset(neutral),
            by_rows,
            rounds,
            routes,
            alone or ("fuses" if moves else "runs"),
            limit,
        )
        TABLE.update(dict.fromkeys(kinds, definition))
        return compute

    return register


def evidence_of(found: Op, graph: TracedGraph) -> Evidence:
    if found.kind in (CONSTANT, WEIGHT):
        return "kernel"
    definition = TABLE.get(found.kind)
    if definition is None or found.attributes.keys() - definition.keywords - definition.neutral:
        return "unknown"
    if isinstance(definition.evidence, str):
        return definition.evidence
    return definition.evidence(found.attributes, [graph.types[v] for v in found.operands])
