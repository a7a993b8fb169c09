"""Hooks into MAX while it traces and executes, so that the port needs no edit.

Each module's input and output become further outputs of the graph. They are taken off again
inside `Model.execute`, which both module APIs go through, so the port never sees them.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, cast

from max.engine import InferenceSession, Model
from max.experimental.nn import Module as ModuleV3
from max.graph import Graph, ops
from max.nn.layer import Layer, Module, add_layer_hook, clear_hooks

from maxparity import marks
from maxparity.candidate.max_pipeline.graph_taps import ModuleCall, Taps
from maxparity.candidate.max_pipeline.internals import (
    HOOKED_CALL,
    RUN_EXPERTS_ACROSS_DEVICES,
    with_hooks,
)
from maxparity.candidate.max_pipeline.tapped_values import call_values, is_choice, per_token
from maxparity.patching import Patches
from maxparity.records.taps import Role
from maxparity.stacks import callers


@contextmanager
def tapping(locate: Callable[[Any], int] | None = None) -> Iterator[Taps]:
    """Tap every graph that is traced, and collect from every one executed, inside the block."""
    taps = Taps(locate)
    with Patches() as patches:
        _watch_modules(taps, patches)
        _watch_classes(taps, patches)
        _watch_graphs(taps, patches)
        yield taps


def _watch_modules(taps: Taps, patches: Patches) -> None:
    def record(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> None:
        # `max.nn` fires its hook for a `super().__call__` too, and only the stack shows that.
        hooked = (f for f in callers() if f.f_code.co_name == HOOKED_CALL)
        if sum(frame.f_locals.get("layer") is module for frame in hooked) < 2:
            arguments = [*args, *kwargs.values()]
            for part, values in enumerate(call_values(arguments, out)):
                taps.record(ModuleCall(module, values, mixes=len(arguments) > 1, part=part))

    def tapped_experts(shards: list[Any], xs: list[Any], *args: Any, **kwargs: Any) -> Any:
        outs = across_devices(shards, xs, *args, **kwargs)
        for shard, x, out in zip(shards, xs, outs, strict=True):
            taps.record(ModuleCall(shard, {"in": x, "out": out}))
        return outs

    def mark(name: str, item: object) -> None:
        owners = (frame.f_locals.get("self") for frame in callers())
        module = next((owner for owner in owners if isinstance(owner, Layer | ModuleV3)), None)
        if (value := per_token([item])) is not None:
            name, _, end = name.partition(":")
            ends = {cast(Role, end) or ("ids" if is_choice(value) else "out"): value}
            taps.record(ModuleCall(module, ends, mixes=True, mark=name))

    def tapped_load(module: Any, *args: Any, **kwargs: Any) -> None:
        load_state_dict(module, *args, **kwargs)
        taps.roots.append(module)

    def tapped_call(module: Any, *args: Any, **kwargs: Any) -> Any:
        out = call_v3(module, *args, **kwargs)
        record(module, args, kwargs, out)
        return out

    load_state_dict = patches.set(Module, "load_state_dict", tapped_load)
    call_v3 = patches.set(ModuleV3, "__call__", tapped_call)
    across_devices = patches.set(*RUN_EXPERTS_ACROSS_DEVICES, tapped_experts)
    patches.set(marks, "listeners", [mark])
    add_layer_hook(record)
    patches.callback(clear_hooks)


def _watch_classes(taps: Taps, patches: Patches) -> None:
    """Wrap each class's own methods when it is first built: the port is not imported yet."""
    seen: set[type] = set()

    def watched(shard: Any) -> Any:
        @wraps(shard)
        def tapped_shard(module: Any, *args: Any, **kwargs: Any) -> Any:
            copies = shard(module, *args, **kwargs)
            taps.shards.append((module, list(copies)))
            return copies

        return tapped_shard

    def tapped_init(module: Any, *args: Any, **kwargs: Any) -> None:
        for kind in set(type(module).__mro__) - seen:
            seen.add(kind)
            if issubclass(kind, Layer) and inspect.isfunction(shard := vars(kind).get("shard")):
                patches.set(kind, "shard", watched(shard))
            if issubclass(kind, Layer) and kind not in (Layer, Module) and _is_unhooked(kind):
                patches.set(kind, "__call__", with_hooks(kind.__call__))
        init(module, *args, **kwargs)

    init = patches.set(Module, "__init__", tapped_init)


def _is_unhooked(kind: type) -> bool:
    """MAX hooks a `__call__` as its class is defined, so it misses one that is assigned later."""
    call = vars(kind).get("__call__")
    return inspect.isfunction(call) and call.__code__.co_name != HOOKED_CALL


def _watch_graphs(taps: Taps, patches: Patches) -> None:
    def tapped_output(graph: Any, *outputs: Any) -> None:
        output(graph, *outputs, *taps.extra_outputs(graph, len(outputs)))

    def tapped_call(subgraph: Any, *args: Any, prefix: str = "") -> list[Any]:
        return taps.after_call(subgraph, prefix, list(call(subgraph, *args, prefix=prefix)))

    def tapped_execute(model: Any, *args: Any) -> list[Any]:
        return taps.strip(model, execute(model, *args))

    def tapped_init(session: Any, compiled: Any, *, weights_registry: Any = None) -> Any:
        models = init_all(session, compiled, weights_registry=weights_registry)
        if any(name in taps.layouts for name in models):
            taps.weights.update(weights_registry or {})
        return models

    output = patches.set(Graph, "output", tapped_output)
    call = patches.set(ops, "call", tapped_call)
    execute = patches.set(Model, "execute", tapped_execute)
    init_all = patches.set(InferenceSession, "init_all", tapped_init)
