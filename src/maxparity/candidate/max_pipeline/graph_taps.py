"""Turns the calls seen while MAX traces a graph into further outputs, and takes those off again."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from max.dtype import DType
from max.graph import Graph, ops

from maxparity.candidate.max_pipeline.buffers import to_numpy
from maxparity.candidate.max_pipeline.internals import handle_of, is_at_top_level, is_subgraph
from maxparity.candidate.max_pipeline.module_names import Names
from maxparity.candidate.rows import Values, gather_shards
from maxparity.records.taps import Role, Tap

Renames = tuple[tuple[str, str], ...]  # from the layer that a subgraph was traced for, to another

_NUMBERED = re.compile(r"(?:^|(?<=\.))\d+(?=\.|$)")


@dataclass
class ModuleCall:
    module: Any
    values: dict[Role, Any]  # values of the graph
    mixes: bool = False  # it takes more than a hidden state, as whatever mixes tokens must
    mark: str = ""  # the name given to `tap`
    renames: Renames = ()
    part: int = 0  # which device's, of a module that takes the tokens of each in a list
    source: int | None = None


@dataclass
class Layout:
    """The outputs of one tapped graph."""

    own: int  # how many are the port's
    total: int
    taps: list[tuple[Tap, int]]  # with its index among the outputs
    names: Names


@dataclass
class _Subgraph:
    extra: int
    calls: list[tuple[ModuleCall, dict[Role, int]]]  # with each end's index among the extra outputs
    first_prefix: str | None = None


@dataclass
class Taps:
    """What the last executions produced. A module that ran twice appears twice."""

    # Takes the module that is called, and numbers the line that calls it. Set only for a trace.
    locate: Callable[[Any], int] | None = None
    values: Values = field(default_factory=list)
    weights: dict[str, Any] = field(default_factory=dict)  # bound to the tapped graphs
    configs: list[Any] = field(default_factory=list)  # held by their outermost modules
    mixers: set[str] = field(default_factory=set)  # with the marks, which are kept whole too
    roots: list[Any] = field(default_factory=list)
    shards: list[tuple[Any, list[Any]]] = field(default_factory=list)
    layouts: dict[str, Layout] = field(default_factory=dict)
    _calls: dict[Any, list[ModuleCall]] = field(default_factory=lambda: defaultdict(list))
    _subgraphs: dict[Any, _Subgraph] = field(default_factory=dict)

    @property
    def own_weights(self) -> dict[str, Any]:
        """The weights, with those of one replica standing for all."""
        prefixes = [prefix for layout in self.layouts.values() for prefix in layout.names.prefixes]
        return {
            name.removeprefix("".join(prefixes[:1])): weight
            for name, weight in self.weights.items()
            if not name.startswith(tuple(prefixes[1:]))
        }

    def take(self) -> Values:
        values, self.values = self.values, []
        return values

    def record(self, call: ModuleCall) -> None:
        if self.locate and call.source is None:
            call.source = self.locate(call.module)
        try:
            graph = Graph.current
        except LookupError:
            return  # an eager call, outside any graph
        # A value of a branch, a loop or a side stream cannot leave it.
        if is_at_top_level(graph):
            self._calls[graph].append(call)

    def extra_outputs(self, graph: Any, own: int) -> list[Any]:
        calls = self._calls.pop(graph, [])
        if not calls:
            return []
        outputs = _Outputs(widens=self.locate is None)
        if is_subgraph(graph):
            known = _dimensions(graph.inputs)  # one made inside it means nothing to the caller
            ends = [
                {end: outputs.add(v) for end, v in c.values.items() if _dimensions([v]) <= known}
                for c in calls
            ]
            self._subgraphs[graph] = _Subgraph(
                len(outputs.values), list(zip(calls, ends, strict=True))
            )
            return outputs.values
        names = Names([*self.roots, *(call.module for call in calls)], self.shards)
        self.configs.append(getattr(calls[-1].module, "config", None))
        taps = []
        for call in calls:
            path, shard = names(call.module)
            tap = partial(Tap, shard=shard + call.part, source=call.source)
            if path := renamed(_marked(path, call.mark), call.renames):
                taps += [
                    (tap(path, role, rows=str(value.shape[:1])), own + outputs.add(value))
                    for role, value in call.values.items()
                ]
                self.mixers |= {path} if call.mixes or call.mark else set()
        self.layouts[graph.name] = Layout(own, own + len(outputs.values), taps, names)
        return outputs.values

    def after_call(self, subgraph: Any, prefix: str, results: list[Any]) -> list[Any]:
        """Keep the taps that leave a subgraph, and return the results that its caller expects."""
        found = self._subgraphs.get(subgraph)
        if found is None:
            return results
        if found.first_prefix is None:
            found.first_prefix = prefix
        own = len(results) - found.extra
        for call, ends in found.calls:
            values = {end: results[own + at].tensor for end, at in ends.items()}
            self.record(
                replace(call, values=values, renames=(*call.renames, (found.first_prefix, prefix)))
            )
        return results[:own]

    def strip(self, model: Any, results: list[Any]) -> list[Any]:
        layout = self.layouts.get(model.name)
        if layout is None or len(results) != layout.total:
            return results
        arrays = {i: to_numpy(results[i]) for i in range(layout.own, layout.total)}
        self.values += gather_shards([(tap, arrays[i]) for tap, i in layout.taps])
        return results[: layout.own]


class _Outputs:
    def __init__(self, widens: bool) -> None:
        self._widens = widens  # NumPy reads no bfloat16 from a compiled model
        self.values: list[Any] = []
        self._index: dict[Any, int] = {}

    def add(self, value: Any) -> int:
        if (handle := handle_of(value)) not in self._index:
            self._index[handle] = len(self.values)
            is_cast = self._widens and value.dtype.is_float()
            self.values.append(ops.cast(value, DType.float32) if is_cast else value)
        return self._index[handle]


def _dimensions(values: Any) -> set[str]:
    shapes = (getattr(value, "shape", ()) for value in values)
    return {str(name) for shape in shapes for dim in shape for name in dim.parameters}


def _marked(path: str, mark: str) -> str:
    return mark if _NUMBERED.search(mark) else ".".join(filter(None, [path, mark]))


def renamed(path: str, renames: Renames) -> str:
    for old, new in renames:
        if old and old in f"{path}.":
            path = f"{path}.".replace(old, new, 1).rstrip(".")
        elif number := _NUMBERED.search(new):  # weights are named otherwise than attributes
            path = _NUMBERED.sub(number[0], path, count=1)
    return path
