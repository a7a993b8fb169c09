"""Taps every module while MAX traces its graph, so that the port needs no edit.

Each module's input and output become further outputs of the graph. They are taken off again
inside `Model.execute`, which both module APIs go through, so the port never sees them.
"""

import inspect
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

from max.dtype import DType
from max.engine import InferenceSession, Model
from max.experimental.nn import Module as ModuleV3
from max.experimental.tensor import Tensor
from max.graph import Graph, StaticDim, TensorValue, ops
from max.nn.layer import Module, add_layer_hook, clear_hooks

from maxparity.candidate.pipeline import to_numpy
from maxparity.store.tensors import Array


@dataclass
class _Call:
    module: Any
    values: dict[str, Any]  # "in" and "out" -> graph value


@dataclass
class _Layout:
    """The outputs of one tapped graph."""

    own: int  # how many are the port's
    total: int
    taps: list[tuple[str, int]]  # tap -> index among the outputs


@dataclass
class Taps:
    """What the last executions produced. A module that ran twice appears twice."""

    values: list[tuple[str, Array]] = field(default_factory=list)
    weights: dict[str, Any] = field(default_factory=dict)  # bound to the tapped graphs
    configs: list[Any] = field(default_factory=list)  # held by their outermost modules
    _calls: dict[Any, list[_Call]] = field(default_factory=lambda: defaultdict(list))
    _roots: list[Any] = field(default_factory=list)
    _layouts: dict[str, _Layout] = field(default_factory=dict)

    def take(self) -> list[tuple[str, Array]]:
        values, self.values = self.values, []
        return values

    def record(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> None:
        try:
            graph = Graph.current
        except LookupError:
            return  # an eager call, outside any graph
        if _is_inside_own_call(module):
            return
        found = {"in": _per_token([*args, *kwargs.values()]), "out": _per_token([out])}
        self._calls[graph].append(_Call(module, {k: v for k, v in found.items() if v is not None}))

    def extra_outputs(self, graph: Any, own: int) -> list[Any]:
        calls = self._calls.pop(graph, [])
        # A subgraph's outputs go to its caller in the port, which expects no more of them.
        # Only a private attribute tells one from a top-level graph.
        if not calls or graph._has_chain_input:
            return []
        roots = [*self._roots, *(call.module for call in calls)]
        names = _module_names(sorted(roots, key=lambda root: -len(_module_names([root]))))
        self.configs.append(getattr(calls[-1].module, "config", None))
        outputs: list[Any] = []
        index: dict[Any, int] = {}
        taps = []
        for call in calls:
            if not names[id(call.module)]:
                continue
            for end, value in call.values.items():
                # ModuleV3 wraps one graph value in many objects; the private handle is stable.
                handle = value._mlir_value
                if handle not in index:
                    index[handle] = own + len(outputs)
                    is_float = value.dtype.is_float()
                    outputs.append(ops.cast(value, DType.float32) if is_float else value)
                taps.append((f"{names[id(call.module)]}:{end}", index[handle]))
        self._layouts[graph.name] = _Layout(own, own + len(outputs), taps)
        return outputs

    def strip(self, model: Any, results: list[Any]) -> list[Any]:
        layout = self._layouts.get(model.name)
        if layout is None or len(results) != layout.total:
            return results
        arrays = {i: to_numpy(results[i]) for i in range(layout.own, layout.total)}
        self.values += [(tap, arrays[i]) for tap, i in layout.taps]
        return results[: layout.own]

    def add_weights(self, graphs: Iterable[str], registry: Mapping[str, Any] | None) -> None:
        if any(name in self._layouts for name in graphs):
            self.weights.update(registry or {})

    def add_root(self, module: Any) -> None:
        self._roots.append(module)


@contextmanager
def tapping() -> Iterator[Taps]:
    """Tap every graph that is traced, and collect from every one executed, inside the block."""
    taps = Taps()
    graph_output, execute, init_all = Graph.output, Model.execute, InferenceSession.init_all
    load_state_dict, call_v3, compile_v3 = (
        Module.load_state_dict,
        ModuleV3.__call__,
        ModuleV3.compile,
    )

    def tapped_output(graph: Any, *outputs: Any) -> None:
        graph_output(graph, *outputs, *taps.extra_outputs(graph, len(outputs)))

    def tapped_execute(model: Any, *args: Any) -> list[Any]:
        return taps.strip(model, execute(model, *args))

    def tapped_init(session: Any, compiled: Any, *, weights_registry: Any = None) -> Any:
        models = init_all(session, compiled, weights_registry=weights_registry)
        taps.add_weights(models, weights_registry)
        return models

    def tapped_load(module: Any, *args: Any, **kwargs: Any) -> None:
        load_state_dict(module, *args, **kwargs)
        taps.add_root(module)

    def tapped_call(module: Any, *args: Any, **kwargs: Any) -> Any:
        out = call_v3(module, *args, **kwargs)
        taps.record(module, args, kwargs, out)
        return out

    def inlined_compile(module: Any, *args: Any, **kwargs: Any) -> Any:
        return compile_v3(module, *args, **{**kwargs, "allow_subgraphs": False})

    with ExitStack() as stack:
        stack.enter_context(patch.object(Graph, "output", tapped_output))
        stack.enter_context(patch.object(Model, "execute", tapped_execute))
        stack.enter_context(patch.object(InferenceSession, "init_all", tapped_init))
        stack.enter_context(patch.object(Module, "load_state_dict", tapped_load))
        stack.enter_context(patch.object(ModuleV3, "__call__", tapped_call))
        stack.enter_context(patch.object(ModuleV3, "compile", inlined_compile))
        add_layer_hook(taps.record)
        stack.callback(clear_hooks)
        yield taps


def _is_inside_own_call(module: Any) -> bool:
    """Say whether this is a `super().__call__`, for which `max.nn` fires the hook as well.

    Hooks run only after a call, so the stack is the one place that shows the nesting.
    """
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    hooked = (frame for frame in frames if frame.f_code.co_name == "__call_with_hooks")
    return sum(frame.f_locals.get("layer") is module for frame in hooked) > 1


def _per_token(items: list[Any]) -> Any | None:
    """Pick the hidden state among a call's values or, failing that, the token ids."""
    varying = [
        value
        for value in _graph_values(items)
        if not all(isinstance(dim, StaticDim) for dim in value.shape)
    ]
    floats = [value for value in varying if value.dtype.is_float()]
    return next(iter(floats or varying), None)


def _graph_values(item: Any) -> Iterator[Any]:
    if isinstance(item, TensorValue):
        yield item
    elif isinstance(item, Tensor) and not item.real:
        yield from _graph_values(item.graph_values[0])
    elif isinstance(item, list | tuple):
        for part in item:
            yield from _graph_values(part)


def _module_names(roots: list[Any]) -> dict[int, str]:
    """Name each module by its attribute path from the first root that holds it."""
    names: dict[int, str] = {}

    def walk(module: Any, path: str) -> None:
        if id(module) in names:
            return
        names[id(module)] = path
        is_v3 = isinstance(module, ModuleV3)
        for name, child in module.children if is_v3 else getattr(module, "sublayers", {}).items():
            walk(child, f"{path}.{name}" if path else str(name))

    for root in roots:
        walk(root, "")
    return names
