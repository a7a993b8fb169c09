"""Reads MAX's intermediate language into plain data. MAX has no public way to walk a graph."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
from max.dtype import DType

from maxparity.candidate.max_pipeline.graph_taps import Renames
from maxparity.candidate.max_pipeline.internals import (
    constant_buffer,
    ir,
    kernel_libraries,
    top_operation,
)
from maxparity.candidate.traced.tracing.locations import Location, Locations
from maxparity.graph.data import (
    CONSTANT,
    NARROW,
    WEIGHT,
    Block,
    Constant,
    Op,
    Spelling,
    TracedGraph,
    ValueType,
)
from maxparity.graph.dims import Dims
from maxparity.patching import Patches

NameModule = Callable[[Any, Renames], str]

_NO_DIALECT = "max._mlir.dialects.M"
_SCALARS = (ir.BoolAttr, ir.IntegerAttr, ir.FloatAttr, ir.StringAttr)
_CHAIN = "!mo.chain"
_TYPE = re.compile(r"!mo\.(tensor|buffer)<\[(.*)\], (\w+)(?:, (\w+:\d+))?(?:.*layout<(\w+)>)?.*>")
_DTYPES = {"bf": "bfloat", "f": "float", "si": "int", "ui": "uint"}
_ENDS = ("mo.output", "mo.yield", "mo.while.condition")
# These say where or how a result is made, and change no value.
_NEUTRAL = {"outputParamDecls", "device", "cache_dtype", "symbol", "parameters"}


@dataclass
class _Scope:
    """One graph, or one call of a subgraph."""

    prefix: str = ""  # of its weights' names
    renames: Renames = ()
    symbols: Mapping[str, str] = field(default_factory=dict)  # its own -> the outermost graph's
    values: dict[Any, int] = field(default_factory=dict)
    read: set[Any] = field(default_factory=set)


def graphs_of(module: Any) -> dict[str, Any]:
    top = top_operation(module)
    operations = (found.operation for found in top.regions[0].blocks[0].operations)
    return {g.attributes["sym_name"].value: g for g in operations if g.name == "mo.graph"}


class Reader:
    def __init__(
        self,
        graphs: Mapping[str, Any],
        locations: Locations,
        numbers: Iterator[int],
        name: NameModule,
    ) -> None:
        """`numbers` gives each value its own, across all graphs of a model."""
        self._graphs, self._locations, self._numbers, self._name = graphs, locations, numbers, name
        self._types: dict[int, ValueType] = {}
        self._first_prefix: dict[str, str] = {}

    def read(self, name: str) -> TracedGraph:
        with Patches() as patches:
            # For each attribute of that dialect, MLIR would search the disk for it in vain.
            patches.callback(sys.modules.pop, _NO_DIALECT)
            sys.modules[_NO_DIALECT] = None  # type: ignore[assignment]
            graph = self._graphs[name]
            body = self._block(_body(graph), _Scope())
            return TracedGraph(name, body, self._types, kernel_libraries(graph))

    def _block(self, block: Any, scope: _Scope) -> Block:
        arguments = tuple(self._new(value, scope) for value in _carrying(block.arguments))
        ops: list[Op] = []
        results = self._inline(block, scope, ops)
        return Block(arguments, tuple(ops), results)

    def _inline(self, block: Any, scope: _Scope, ops: list[Op]) -> tuple[int, ...]:
        for found in (view.operation for view in block.operations):
            if found.name in _ENDS:
                return self._operands(found, scope, ops)
            self._add(found, scope, ops)
        return ()

    def _operands(self, found: Any, scope: _Scope, ops: list[Op]) -> tuple[int, ...]:
        operands = _carrying(found.operands)
        for value in operands:
            if value not in scope.values:  # a weight may be used above its definition
                self._add(value.owner.operation, scope, ops)
        return tuple(scope.values[value] for value in operands)

    def _add(self, found: Any, scope: _Scope, ops: list[Op]) -> None:
        if found in scope.read or found.name.startswith(("mo.chain.", "mo.debug.")):
            return
        scope.read.add(found)
        operands = self._operands(found, scope, ops)
        if found.name == "mo.call":
            self._call(found, operands, scope, ops)
            return
        blocks = tuple(self._block(b, scope) for region in found.regions for b in region.blocks)
        results = tuple(self._new(value, scope) for value in _carrying(found.results))
        location, kind = self._locations[found.location], _kind(found)
        op = Op(kind, operands, results, {}, blocks, self._name(location.module, scope.renames))
        op = replace(op, source=location.source)
        if kind == CONSTANT:
            constant = _constant(found, self._types[results[0]], location)
            ops.append(replace(op, attributes={"value": constant}))
        elif kind == WEIGHT:
            prefix = scope.prefix if found.attributes["isPlaceholder"].value else ""
            ops.append(replace(op, attributes={"name": prefix + found.attributes["name"].value}))
        else:
            spelt = {name: str(value) for name, value in _named(found.attributes).items()}
            spelling = Spelling(found.name, spelt, len(operands) < len(found.operands))
            attributes = _attributes(found, scope)
            if kind == "conv":
                attributes["filter_layout"] = self._types[operands[1]].layout
            ops.append(replace(op, attributes=attributes, spelling=spelling))

    def _call(self, found: Any, operands: tuple[int, ...], scope: _Scope, ops: list[Op]) -> None:
        callee, prefix = found.attributes["callee"].value, found.attributes["prefix"].value
        body = _body(self._graphs[callee])
        arguments = dict(zip(_carrying(body.arguments), operands, strict=True))
        symbols = {
            own: outer
            for argument, value in arguments.items()
            for own, outer in zip(
                _type(str(argument.type)).dims, self._types[value].dims, strict=False
            )
            if own.isidentifier()
        }
        renames = ((self._first_prefix.setdefault(callee, prefix), prefix), *scope.renames)
        results = self._inline(
            body, _Scope(scope.prefix + prefix, renames, symbols, arguments), ops
        )
        scope.values.update(zip(_carrying(found.results), results, strict=True))

    def _new(self, value: Any, scope: _Scope) -> int:
        number = scope.values[value] = next(self._numbers)
        kind = _type(str(value.type))
        self._types[number] = replace(kind, dims=kind.dims.renamed(scope.symbols))
        return number


def _body(graph: Any) -> Any:
    return graph.regions[0].blocks[0]


def _carrying(values: Any) -> list[Any]:
    """Chains only keep ops in order, which their place in the block does too."""
    return [value for value in values if str(value.type) != _CHAIN]


def _kind(found: Any) -> str:
    if found.name == "mo.custom":
        return str(found.attributes["symbol"].value)
    return str(found.name).removeprefix("rmo.").removeprefix("mo.")


@cache
def _type(text: str) -> ValueType:
    if not (found := _TYPE.fullmatch(text)):
        return ValueType(text, Dims())
    form, dims, dtype, device, layout = found.groups()
    if parts := re.fullmatch(r"(bf|f|si|ui)(\d+)(\w*)", dtype):
        dtype = "_".join(filter(None, [_DTYPES[parts[1]] + parts[2], parts[3].lower()]))
    return ValueType(dtype, Dims.parse(dims), device or "cpu:0", form == "buffer", layout or "")


def _named(attributes: Any) -> dict[str, Any]:
    return {attributes[at].name: attributes[at].attr for at in range(len(attributes))}


def _attributes(found: Any, scope: _Scope) -> dict[str, Any]:
    named = _named(found.attributes)
    if found.name == "mo.custom" and "parameters" in named:
        named |= _named(named["parameters"])
    return {
        re.sub(r"(?<=[a-z])([A-Z])", r"_\1", name).lower(): _plain(value, scope)
        for name, value in named.items()
        if name not in _NEUTRAL
    }


def _plain(attribute: Any, scope: _Scope) -> Any:
    if isinstance(attribute, _SCALARS):
        return attribute.value
    text = str(attribute)
    if shape := re.match(r"#mosh<ape\[(.*)\]>", text):
        return Dims.parse(shape[1]).renamed(scope.symbols)
    if number := re.match(r"#M\.dense_array<([-+.\dEe]+)>", text):
        return float(number[1])
    layout = re.fullmatch(r"#mo\.layout<(\w+)>", text)
    return layout[1] if layout else text


def _constant(found: Any, kind: ValueType, location: Location) -> Constant:
    shape = [int(dim) for dim in kind.dims]
    data = np.empty(0, np.uint8)
    if all(shape):
        buffer = constant_buffer(found, getattr(DType, kind.dtype), shape)
        flat = buffer.view(buffer.dtype, [buffer.num_elements])
        data = np.array(flat.view(DType.uint8).to_numpy())
    is_cut = kind.dtype in NARROW and location.written is not None
    return Constant(data, np.array(location.written, np.float64) if is_cut else None)
