"""What stands in for a compiled model: it takes and returns MAX's buffers, and evaluates."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch
from max.driver import Buffer
from max.dtype import DType
from max.engine import Model
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from maxparity.candidate.max_pipeline.buffers import as_buffer
from maxparity.candidate.rows import Values, gather_shards
from maxparity.candidate.traced.tracing.originals import Originals
from maxparity.graph.data import NARROW, TracedGraph, ValueType
from maxparity.graph.evaluator import Evaluator, OtherOps, Pass, Value
from maxparity.graph.every_token import EveryToken
from maxparity.graph.numbers import (
    NARROW_DTYPES,
    Losses,
    Memory,
    is_spared,
    may_be_rounded,
    narrowed,
    untouched,
    widened,
)
from maxparity.records.sites import overlap
from maxparity.records.taps import Tap


@dataclass
class State:
    """What all graphs of one model share."""

    exact: bool = True
    is_loading: bool = True
    is_hollow: bool = False  # the weights are zeros that take no memory, and must stay so
    wants_taps: bool = False
    poisons: bool = True  # fresh pages hold NaN, which takes memory for all of them
    tokens: int = 0  # above 0 in a prompt of that many, whose every logit is wanted
    last: int = 0  # above 0 if only those of so many at its end are
    watch: Callable[[Pass], None] | None = None
    taps: Values = field(default_factory=list)
    losses: Losses = field(default_factory=Losses)
    casts: Originals = field(default_factory=Originals)  # of results made while loading
    results: Originals = field(default_factory=Originals)  # of this pass's
    earlier: Originals = field(default_factory=Originals)  # of the pass before
    outputs: dict[int, tuple[Any, Tensor]] = field(default_factory=dict)  # a buffer's id -> rows
    memories: dict[tuple[int, tuple[int, ...]], tuple[Any, Memory]] = field(default_factory=dict)

    def begin_pass(self) -> None:
        self.earlier, self.results, self.outputs = self.results, Originals(), {}

    def poison_pages(self) -> None:
        for _, memory in self.memories.values():
            if self.poisons and is_paged(memory.real):
                memory.real.fill_(torch.nan)


def to_torch(value: Any) -> Tensor:
    """Share the memory. DLPack has no 8-bit floats in common, so those go as bytes."""
    buffer = as_buffer(value)
    if buffer.dtype.is_float() and buffer.dtype.size_in_bits <= 8:
        flat = from_dlpack(buffer.view(buffer.dtype, [buffer.num_elements]).view(DType.uint8))
        return flat.view(getattr(torch, buffer.dtype.name, torch.uint8)).reshape(buffer.shape)
    return from_dlpack(buffer)


def is_paged(buffer: Tensor) -> bool:
    return buffer.ndim == 6 and buffer.is_floating_point()


def _poison_unshared(new: list[Tensor]) -> None:
    """The pages may share their memory with a recurrent state, which MAX has set by now."""
    states = [(x.data_ptr(), x.data_ptr() + x.nbytes) for x in new if not is_paged(x)]
    for pages in filter(is_paged, new):
        start = pages.data_ptr()
        if not any(low < start + pages.nbytes and start < high for low, high in states):
            pages.fill_(torch.nan)


class Program:
    def __init__(
        self,
        graph: TracedGraph,
        own: int,
        taps: list[tuple[Tap, int]],
        weights: Callable[[str, bool], Tensor],
        state: State,
        kernels: OtherOps | None = None,
    ) -> None:
        """The first `own` results are the port's, and `taps` has an index among the rest."""
        self.name, self.graph, self._state = graph.name, graph, state
        self.own, self.taps = own, taps
        self.evaluator = Evaluator(graph, weights, kernels)
        self.has_run = False

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Some architectures assert that what they loaded is a Model."""
        return Model

    @property
    def input_metadata(self) -> list[Any]:
        kinds = [self.graph.types[value] for value in self.graph.body.arguments]
        return [
            SimpleNamespace(dtype=getattr(DType, kind.dtype), shape=kind.dims) for kind in kinds
        ]

    def execute(self, *inputs: Any) -> list[Any]:
        kinds = [self.graph.types[value] for value in self.graph.body.arguments]
        if len(inputs) != len(kinds):
            raise ValueError(f"The graph takes {len(kinds)} inputs, and was given {len(inputs)}.")
        self.has_run = True
        known = len(self._state.memories)
        given = [self._given(at, *pair) for at, pair in enumerate(zip(inputs, kinds, strict=True))]
        if self._state.poisons:
            _poison_unshared([memory.real for _, memory in self._state.memories.values()][known:])
        return self._run_while_loading(given) if self._state.is_loading else self._run(given)

    __call__ = execute

    def _run_while_loading(self, given: list[Value]) -> list[Any]:
        """It casts a weight or builds a table. Both the result and its exact form are needed."""
        if self._state.is_hollow and (empty := self._hollow_results(given)):
            return empty
        declared = self._narrowed(self.evaluator.run(given, exact=False))
        if any(x.dtype in NARROW_DTYPES for x in declared) and not self._has_buffers(given):
            exact = self.evaluator.run(list(map(self._exact, given)), exact=True)
            for narrow, original in zip(declared, exact, strict=False):
                if narrow.dtype in NARROW_DTYPES:
                    self._state.casts.add(original, narrow.dtype, narrow)
        # Only a result that is fixed lives on in the evaluator.
        is_kept = not self.evaluator.fixed.keys().isdisjoint(self.evaluator.results)
        is_own = len(declared) == 1 and not is_kept and not self._has_buffers(given)
        return [_to_buffer(x, is_own and x.dtype not in NARROW_DTYPES) for x in declared]

    def _hollow_results(self, given: list[Value]) -> list[Any]:
        """Return nothing unless all are floats of known shapes. Whole numbers may be sizes."""
        started = self.evaluator.start(given, exact=False)
        kinds = [self.graph.types[value] for value in self.graph.body.results[: self.own]]
        shapes = [list(map(started.size, kind.dims)) for kind in kinds]
        if not all(k.is_float and -1 not in shape for k, shape in zip(kinds, shapes, strict=True)):
            return []
        dtypes = (getattr(torch, kind.dtype) for kind in kinds)
        return [_to_buffer(x, is_own=True) for x in map(untouched, shapes, dtypes)]

    def _run(self, given: list[Value]) -> list[Any]:
        state = self._state
        started = self.evaluator.start(
            list(map(self._exact, given)) if state.exact else given, state.exact
        )
        every = EveryToken(started, state.tokens, state.last) if state.tokens else None
        if state.watch:
            state.watch(started)
        try:
            results = started.run()
        finally:  # a watcher holds its pass, so both would wait for the garbage collector
            started.before = started.after = None
        narrowed = self._narrowed(results)
        buffers = list(map(_to_buffer, narrowed))
        for narrow, original in zip(narrowed, results, strict=False):
            if state.exact and narrow.dtype in NARROW_DTYPES:
                state.results.add(original, narrow.dtype, narrow)
        whole = dict(enumerate(results)) | dict(every.results(results) if every else {})
        state.outputs |= {id(buffer): (buffer, whole[at]) for at, buffer in enumerate(buffers)}
        if state.wants_taps:
            state.taps += gather_shards([(t, widened(whole[at]).numpy()) for t, at in self.taps])
        return buffers

    @staticmethod
    def _has_buffers(given: list[Value]) -> bool:
        return any(isinstance(value, Memory) for value in given)

    def _given(self, at: int, value: Any, kind: ValueType) -> Value:
        if not hasattr(value, "__dlpack__"):
            return torch.tensor(value, dtype=getattr(torch, kind.dtype))
        tensor = to_torch(value)
        if (dtype := as_buffer(value).dtype.name) != kind.dtype:
            raise TypeError(f"Input {at} is {dtype}, and the graph takes {kind}.")
        if not kind.is_buffer:  # MAX reuses its staging buffers, but none holds a weight
            return tensor if self._state.is_loading and kind.dtype in NARROW else tensor.clone()
        key = tensor.data_ptr(), tuple(tensor.shape)
        if key not in self._state.memories:
            shadow = untouched(tensor.shape) if is_spared(kind.dtype) else None
            self._state.memories[key] = value, Memory(tensor, shadow, self._state.losses)
        memory = self._state.memories[key][1]
        return memory if self._state.exact else Memory(memory.real)

    def _exact(self, value: Value) -> Value:
        """An input may be what another graph, or the last pass, returned."""
        if isinstance(value, Memory) or value.dtype not in NARROW_DTYPES:
            return value
        state = self._state
        for originals in (state.results, state.earlier, state.casts):
            if (original := originals.restore(value)) is not None:
                return original
        state.losses.seen |= not state.is_loading and may_be_rounded(value)
        return value

    def _narrowed(self, results: list[Tensor]) -> list[Tensor]:
        kinds = [self.graph.types[value] for value in self.graph.body.results[: self.own]]
        return [narrowed(x, k.dtype) for x, k in zip(results, kinds, strict=False)]


def _to_buffer(tensor: Tensor, is_own: bool = False) -> Any:
    if not (is_own and tensor.is_contiguous() and not tensor.storage_offset()):
        tensor = tensor.clone(memory_format=torch.contiguous_format)
    if tensor.is_floating_point() and tensor.itemsize == 1:
        dtype = getattr(DType, str(tensor.dtype).removeprefix("torch."))
        return Buffer.from_dlpack(tensor.view(torch.uint8)).view(dtype)
    return Buffer.from_dlpack(tensor)


def choices_of_experts(graph: TracedGraph, taps: list[tuple[Tap, int]]) -> Mapping[Tap, int]:
    """Find the routers that do not return their choice: each is a module with one top-k."""
    tapped = [tap.site for tap, _ in taps if tap.role == "ids"]
    found: dict[str, list[Any]] = defaultdict(list)
    for op in graph.body.ops:
        if op.kind == "top_k" and op.module and not graph.types[op.results[1]].dims.is_static:
            found[op.module].append(op)
    return {
        Tap(module, "ids", source=ops[0].source): ops[0].results[1]
        for module, ops in found.items()
        if max(Counter(graph.types[op.results[1]].device for op in ops).values()) == 1
        if not any(overlap(module, site) for site in tapped)
    }
