"""Watches what the batch code and the cache manager hand a traced graph, and puts it right."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from max.driver import Buffer
from torch import Tensor

from maxparity.candidate.traced.input_rules import (
    PAGE_TABLE,
    Argument,
    Batch,
    Part,
    Rule,
    differing,
    is_one_per_request,
)
from maxparity.candidate.traced.runner import TracedModel
from maxparity.candidate.traced.tracing.program import is_paged, to_torch
from maxparity.candidate.traced.tracing.value_lines import ValueLines
from maxparity.graph.data import Op
from maxparity.graph.evaluator import Pass, Value
from maxparity.graph.numbers import Memory, widened
from maxparity.patching import Patches
from maxparity.records.evidence.graph_inputs import Difference, InputRole, WrongInput
from maxparity.records.sites import overlap
from maxparity.records.verdict import Source
from maxparity.stacks import text_at

_KEPT = 16  # of the last passes, whose inputs may hold a model's whole state
_SHOWN = 4  # wrong entries of an input
_BELOW_LAYERS = ("max/graph/", "max/nn/kernels", "max/experimental/functional")


class GraphInputs:
    def __init__(self, model: TracedModel) -> None:
        self._model, self._lines = model, ValueLines(model.tracer.sources)
        self._batches: deque[Batch] = deque(maxlen=_KEPT)
        self._latest: dict[object, tuple[Batch, int]] = {}  # each request's last pass, and its row
        self._pools: set[int] = set()  # the addresses of the cache manager's buffers

    @contextmanager
    def recording(self) -> Iterator[list[Batch]]:
        """The list is filled as the block ends."""
        batches: list[Batch] = []
        self._batches.clear()
        with self._watching(lambda _: None):
            yield batches
        batches += self._batches

    @contextmanager
    def checking(self, rules: Sequence[Rule], corrects: bool) -> Iterator[dict[Rule, WrongInput]]:
        """Collect how each rule is first broken."""
        broken: dict[Rule, WrongInput] = {}

        def check(started: Pass) -> None:
            batch, graph = self._batches[-1], started.evaluator.graph
            for rule in (rule for rule in rules if rule.argument.graph == graph.name):
                if rule.share(batch) < 1 and (right := rule.right(batch)) is not None:
                    if rule not in broken:
                        broken[rule] = self._described(rule, right)
                    if corrects:
                        _put_right(started, graph.body.arguments[rule.argument.number], right)
            _learn_sizes_again(started)

        with self._watching(check), self._lines.watching():
            yield broken

    def first_use(self, argument: Argument) -> Source | None:
        """Find the line at which an input first meets the model's own numbers."""
        graph = next(p.graph for p, _ in self._model.tracer.programs if p.name == argument.graph)
        reached = {graph.body.arguments[argument.number]}
        for op in (op for op in graph.body.ops if reached.intersection(op.reads())):
            if any(graph.types[value].is_float for value in op.reads()):
                return self._line_of(op)
            reached.update(op.results)
        return None

    def first_use_of_state(self, site: str) -> Source | None:
        graphs = (program.graph for program, _ in self._model.tracer.ran)
        ops = (op for graph in graphs for op in graph.body.ops if graph.has_state(op))
        op = next((op for op in ops if op.module and overlap(op.module, site)), None)
        return self._line_of(op) if op else None

    def _line_of(self, op: Op) -> Source:
        """Take the layer's own line, though it be MAX's, and not one that built the layer."""
        sources = self._model.tracer.sources
        row, stack = sources.rows()[op.source], sources.stacks()[op.source]
        for frame, place in zip(row.stack, stack, strict=True):
            if not frame.file.startswith(_BELOW_LAYERS):
                return Source(
                    file=frame.file, line=frame.line, text=text_at(*place), stack=row.stack
                )
        return row

    @contextmanager
    def _watching(self, then: Callable[[Pass], None]) -> Iterator[None]:
        def runtime_inputs(batches: Sequence[Sequence[Any]], **options: Any) -> Any:
            inputs = own(batches, **options)
            self._begin([context for batch in batches for context in batch], inputs)
            return inputs

        def watch(started: Pass) -> None:
            if self._batches:  # else a graph of the batch code's own has run first
                self._note_given(started)
                then(started)

        with Patches() as patches, self._model.watching(watch):
            own = patches.set(self._model.cache, "runtime_inputs", runtime_inputs)
            yield

    def _begin(self, contexts: list[Any], cache_inputs: Any) -> None:
        batch = Batch([], {}, outputs=self._model.state.outputs)
        for path, buffer in _buffers_in(cache_inputs):
            if buffer.dtype.is_float():
                self._pools.add(to_torch(buffer).data_ptr())
            else:
                buffer.stream.synchronize()
                batch.cache[path] = widened(to_torch(buffer)).clone()
        for row, context in enumerate(contexts):
            start = context.tokens.processed_length
            part = Part(context.tokens.all[: start + context.tokens.active_length].tolist(), start)
            for path, table in batch.cache.items():
                if path.endswith(PAGE_TABLE) and len(table) == len(contexts):
                    part.pages[path] = table[row].clone()
            self._carry_over(context.request_id, part)
            batch.parts.append(part)
        self._latest |= {context.request_id: (batch, row) for row, context in enumerate(contexts)}
        self._batches.append(batch)
        self._lines.forget()

    def _carry_over(self, request: object, part: Part) -> None:
        """After a hit in the prefix cache, only another request can show the state."""
        before = part.ids[: part.start]
        alike = (own for own in self._latest.values() if own[0].parts[own[1]].ids == before)
        if not (found := self._latest.get(request) or next(alike, None)):
            return
        batch, row = found
        results = (widened(result) for _, result in batch.outputs.values())
        part.state = [own[row] for own in results if own.shape[:1] == (len(batch.parts),)]
        if request in self._latest:
            earlier = batch.parts[row]
            part.slots, written = earlier.slots, -(-earlier.stop // self._model.runtime.page_size)
            for path in part.pages.keys() & earlier.pages.keys():
                part.pages[path][:written] = earlier.pages[path][:written]

    def _note_given(self, started: Pass) -> None:
        batch, graph = self._batches[-1], started.evaluator.graph
        for number, value in enumerate(graph.body.arguments):
            argument = Argument(graph.name, number, graph.types[value])
            if (given := self._as_compared(started.values[value])) is not None:
                batch.given[argument] = given
                if is_one_per_request(argument, batch):
                    for part, slot in zip(batch.parts, widened(given), strict=True):
                        part.slots.setdefault(argument, slot)

    def _as_compared(self, given: Value) -> Tensor | None:
        """Leave out what the cache manager keeps, and what another graph of this pass returned."""
        if isinstance(given, Memory):
            pool = given.real
            is_state = pool.is_floating_point() and pool.numel() and not is_paged(pool)
            is_own = is_state and pool.data_ptr() not in self._pools
            return widened(pool).abs().max() if is_own else None
        results = (widened(result) for _, result in self._model.state.outputs.values())
        is_result = given.is_floating_point() and any(map(widened(given).equal, results))
        return None if is_result else given

    def _described(self, rule: Rule, right: Tensor) -> WrongInput:
        batch, role = self._batches[-1], rule.role
        given = batch.given[rule.argument]
        if given.shape == right.shape:
            places = differing(given, right).flatten().nonzero()[:, 0]
            wrong, wanted = widened(given).flatten()[places], widened(right).flatten()[places]
        else:
            places = torch.zeros(1, dtype=torch.long)
            wrong, wanted = torch.tensor(given.shape), torch.tensor(right.shape)
        difference = _difference(widened(given), widened(right), batch)
        last = self._batches[-2].given.get(rule.argument) if len(self._batches) > 1 else None
        is_stale = last is not None and widened(last).equal(widened(given))
        # No statement of the batch code frees a page, and state is left where one is missing.
        has_line = role != InputRole.FREED_PAGE and difference != Difference.LEFT_OVER
        return WrongInput(
            role=role,
            number=rule.argument.number,
            difference=difference,
            given=wrong[:_SHOWN].tolist(),
            right=wanted[:_SHOWN].tolist(),
            is_stale=is_stale,
            lines=self._lines.leading_to(given, int(places[0]), is_stale) if has_line else [],
        )


def _buffers_in(inputs: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each path ends in the name of its field, which MAX's own paths leave out."""
    if isinstance(inputs, Buffer):
        yield path, inputs
    elif is_dataclass(inputs):
        for own in fields(inputs):
            yield from _buffers_in(getattr(inputs, own.name), f"{path}.{own.name}")
    elif isinstance(inputs, dict | list | tuple):
        for key, part in inputs.items() if isinstance(inputs, dict) else enumerate(inputs):
            yield from _buffers_in(part, f"{path}.{key}")


def _difference(given: Tensor, right: Tensor, batch: Batch) -> Difference:
    if given.shape != right.shape:
        return Difference.SHAPE
    is_wrong = differing(given, right)
    if given.shape[:1] == (len(batch.parts),) and sorted(given.tolist()) == sorted(right.tolist()):
        return Difference.ORDER
    if given.is_floating_point():
        return Difference.VALUES if right[is_wrong].any() else Difference.LEFT_OVER
    shifts = set((given - right)[is_wrong].tolist())
    return Difference.SHIFT if len(shifts) == 1 else Difference.VALUES


def _put_right(started: Pass, value: int, right: Tensor) -> None:
    if isinstance(given := started.values[value], Memory):
        given.real.zero_()
    else:  # an exact evaluation takes a state wider than it is declared
        started.values[value] = right if given.is_floating_point() else right.to(given.dtype)


def _learn_sizes_again(started: Pass) -> None:
    started.sizes.clear()
    for value in started.evaluator.graph.body.arguments:
        if not started.bind(value, started.values[value]):
            raise ValueError("The inputs that were put right do not fit the others.")
