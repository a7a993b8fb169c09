"""Takes the compiler's place in MAX's inference session."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

import torch
from max.engine import InferenceSession
from max.experimental import executor
from max.graph import Graph
from torch import Tensor

from maxparity.candidate.max_pipeline.graph_taps import Renames, Taps, renamed
from maxparity.candidate.max_pipeline.internals import (
    DEFINE_FOR_KERNELS,
    empty_compiled_model,
    forget_casts,
)
from maxparity.candidate.max_pipeline.tapping import tapping
from maxparity.candidate.traced.tracing.adapter_lines import AdapterLines
from maxparity.candidate.traced.tracing.locations import Locations
from maxparity.candidate.traced.tracing.mlir import Reader, graphs_of
from maxparity.candidate.traced.tracing.originals import ExactWeights
from maxparity.candidate.traced.tracing.own_kernels import OwnKernels
from maxparity.candidate.traced.tracing.port_casts import PortCasts
from maxparity.candidate.traced.tracing.pretend_gpus import pretending
from maxparity.candidate.traced.tracing.program import Program, State, choices_of_experts, to_torch
from maxparity.candidate.traced.tracing.sources import Sources
from maxparity.candidate.traced.tracing.weight_names import WeightNames
from maxparity.errors import InputError
from maxparity.graph.data import CONSTANT, NARROW, WEIGHT, Constant, TracedGraph
from maxparity.graph.evaluator import held
from maxparity.graph.numbers import is_spared
from maxparity.graph.ops.linear import ACCELERATOR
from maxparity.graph.ops.table import TABLE
from maxparity.patching import Patches
from maxparity.records.plan import Candidate
from maxparity.records.sites import depth_in_block
from maxparity.reference.load.devices import torch_device


class Registry:
    """The weights that were bound to one module's graphs."""

    def __init__(self, tracer: "Tracer", bound: Mapping[str, Any]) -> None:
        self._tracer = tracer
        self.bound = {name: to_torch(value) for name, value in bound.items()}

    @cached_property
    def exact(self) -> ExactWeights:
        return ExactWeights(self._tracer.candidate.model, self._tracer.state.casts, self.bound)

    def __call__(self, name: str, exact: bool) -> Tensor:
        return self.exact.values[name] if exact else self.bound[name]


class Tracer:
    def __init__(self, candidate: Candidate) -> None:
        self.candidate, self.state, self.sources = candidate, State(), Sources(candidate.port)
        self.names = WeightNames()
        self.taps, self.kernels = Taps(), OwnKernels(candidate.is_pretend)
        self.port_casts = PortCasts(self.state.casts, self.sources.is_own)
        self.adapter = AdapterLines(self.sources)
        self.programs: list[tuple[Program, Registry]] = []
        self.defines: dict[str, Any] = {}  # that the pipeline sets for the kernels' compiler
        self._locations, self._numbers = Locations(self.sources), count()

    @property
    def ran(self) -> list[tuple[Program, Registry]]:
        """Of the small graphs that cast weights, only one with an unknown op matters later."""
        ran = [pair for pair in self.programs if pair[0].has_run]
        return [(p, r) for p, r in ran if p.taps or r.bound or p.evaluator.unknown]

    @property
    def has_narrow_values(self) -> bool:
        """Say whether the evaluation as declared can differ from the exact one."""
        graphs = [program.graph for program, _ in self.ran if program.taps]
        kinds = {op.kind for graph in graphs for op in graph.body.walk()}
        rounds = any(kind in TABLE and TABLE[kind].rounds for kind in kinds)
        return rounds or any(is_spared(k.dtype) for graph in graphs for k in graph.types.values())

    @contextmanager
    def installed(self) -> Iterator["Tracer"]:
        forget_casts()
        with Patches() as patches:
            patches.callback(forget_casts)
            patches.callback(self.kernels.close)
            if self.candidate.target:
                patches.enter_context(pretending(self.candidate.target, self.candidate.devices))
            if self.candidate.has_real_gpus and torch.cuda.is_available():
                token = ACCELERATOR.set(torch_device(self.candidate.devices))
                patches.callback(ACCELERATOR.reset, token)
            patches.set(InferenceSession, "compile", self._compile)
            patches.set(InferenceSession, "init_all", _method(self._init_all))
            patches.set(*DEFINE_FOR_KERNELS, _method(self.defines.__setitem__))
            # ModuleV3 would run its eager ops through kernels that it compiles one by one.
            patches.enter_context(executor.set_default_executor(executor.CompilingExecutor()))
            patches.enter_context(self._locations.watching())
            patches.enter_context(self.names.watching())
            self.taps = patches.enter_context(tapping(self.sources.call_of))
            yield self

    def watched(self, adapter: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a weight adapter. Only that of a narrow encoding has a reason to round."""
        adapter = self.adapter.watched(adapter)
        is_wide = self.candidate.plain_encoding == "float32"
        return adapter if is_wide else self.port_casts.watched(adapter)

    def _compile(self, source: Any, **_: Any) -> Any:
        module = source.module if isinstance(source, Graph) else source
        if not hasattr(module, "mlir_module"):
            raise NotImplementedError(f"The port loads {source}, which is already compiled.")
        graphs, names = graphs_of(module), tuple(module.top_level_graph_names())
        compiled = empty_compiled_model(names)
        compiled.traced = [self._read(graphs, name) for name in names]
        return compiled

    def _read(self, graphs: Mapping[str, Any], name: str) -> tuple[TracedGraph, int, list[Any]]:
        layout = self.taps.layouts.get(name)

        def name_module(module: Any, renames: Renames) -> str:
            return renamed(layout.names(module)[0], renames) if layout else ""

        graph = Reader(graphs, self._locations, self._numbers, name_module).read(name)
        self._restore_tables(graph)
        results = graph.body.results
        if layout is None or layout.total != len(results):
            return graph, len(results), []
        parts = (tap for tap, _ in layout.taps if depth_in_block(tap.site) > 1)
        self.sources.note_parts(tap.source for tap in parts if tap.source is not None)
        choices = choices_of_experts(graph, layout.taps)
        taps = [*layout.taps, *zip(choices, count(len(results)))]
        body = replace(graph.body, results=(*results, *choices.values()))
        return replace(graph, body=body), layout.own, taps

    def _restore_tables(self, graph: TracedGraph) -> None:
        """A constant may have been computed by another graph, while the model loaded."""
        for op in graph.body.walk():
            if op.kind == CONSTANT and (kind := graph.types[op.results[0]]).dtype in NARROW:
                constant: Constant = op.attributes["value"]
                original = self.state.casts.restore(held(constant, kind))
                if constant.written is None and original is not None:
                    op.attributes["value"] = replace(constant, written=original.float().numpy())

    def _init_all(self, compiled: Any, *, weights_registry: Any = None) -> dict[str, Program]:
        registry, programs = Registry(self, weights_registry or {}), {}
        for graph, own, taps in compiled.traced:
            self._check_weights(graph, registry.bound)
            programs[graph.name] = Program(graph, own, taps, registry, self.state, self.kernels)
            self.programs.append((programs[graph.name], registry))
        return programs

    def _check_weights(self, graph: TracedGraph, bound: Mapping[str, Tensor]) -> None:
        wanted = {op.attributes["name"]: op for op in graph.body.walk() if op.kind == WEIGHT}
        kinds = {name: graph.types[op.results[0]] for name, op in wanted.items()}
        if wanted.keys() - bound.keys():
            shapes = {name: tuple(map(int, kind.dims)) for name, kind in kinds.items()}
            self.names.note(shapes, bound)
            self.names.refuse(even_unpaired=True)
        for name, kind in kinds.items():
            weight, dtype = bound[name], getattr(torch, kind.dtype, torch.uint8)
            size = (
                torch.Size(map(int, kind.dims)).numel() if kind.dims.is_static else weight.numel()
            )
            # MAX binds the bytes. An adapter may pass them through NumPy as another type.
            if (weight.numel(), weight.itemsize) != (size, dtype.itemsize) and dtype != torch.uint8:
                raise InputError(
                    f"The graph takes {name} as {kind}, and it was bound as "
                    f"{str(weight.dtype).removeprefix('torch.')}{list(weight.shape)}. Correct the "
                    f"weight adapter or the layer.\n{self.sources.describe(wanted[name].source)}"
                )


def _method(bound: Any) -> Any:
    """Make a function that drops the session, so that a later hook can wrap it as a method."""
    return lambda _session, *args, **kwargs: bound(*args, **kwargs)
