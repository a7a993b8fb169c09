"""A candidate whose graph is traced and evaluated. Nothing is compiled."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from max.graph import KernelLibrary
from max.pipelines.context import TokenBuffer

from maxparity.candidate.max_pipeline.buffers import bound_weights
from maxparity.candidate.max_pipeline.encoder import MaxEncoder
from maxparity.candidate.max_pipeline.float32_copy import load_widened_if_refused
from maxparity.candidate.max_pipeline.pipeline import MaxModel, architecture_of, pipeline_config
from maxparity.candidate.rows import gather_shards, token_rows
from maxparity.candidate.traced.allocation import poisoning
from maxparity.candidate.traced.steering import SteeredRouters
from maxparity.candidate.traced.trace_tables import write_trace
from maxparity.candidate.traced.tracing.port_errors import refusing
from maxparity.candidate.traced.tracing.program import to_torch
from maxparity.candidate.traced.tracing.tracer import Tracer
from maxparity.candidate.traced.tracing.verifying import verifier
from maxparity.graph.data import Op
from maxparity.graph.evaluator import OpError, Pass, StopEvaluation
from maxparity.graph.numbers import widened
from maxparity.patching import Patches
from maxparity.records.plan import Candidate
from maxparity.records.sites import depth_in_block, is_block
from maxparity.records.taps import LOGITS, Tap
from maxparity.records.tasks import TASKS
from maxparity.store.dumps.tensors import Array
from maxparity.store.layout import DECLARED


class TracedModel(MaxModel):
    def __init__(self, config: Any, tracer: Tracer) -> None:
        self.tracer, self.state = tracer, tracer.state
        self.adapter = tracer.adapter
        self.failed_kinds: set[str] = set()
        adapters = architecture_of(config).weight_adapters
        with Patches() as patches, tracer.port_casts:
            patches.update(adapters, {form: tracer.watched(own) for form, own in adapters.items()})
            super().__init__(config, tracer.taps)
        tracer.names.refuse()
        self.state.is_loading = False

    @property
    def unknown_kinds(self) -> list[str]:
        """Name the ops that the evaluator cannot compute, in the graphs that have run."""
        ran = (program for program, _ in self.tracer.programs if program.has_run)
        return sorted({op.kind for program in ran for op in program.evaluator.unknown})

    @contextmanager
    def watching(self, watch: Callable[[Pass], None]) -> Iterator[None]:
        """Show `watch` each pass as it starts. It may end the block with `StopEvaluation`."""
        outer, self.state.watch = self.state.watch, watch
        try:
            with suppress(StopEvaluation):
                yield
        finally:
            self.state.watch = outer

    @contextmanager
    def retrying(self) -> Iterator[None]:
        """Try an op that fails again in the next step, as a wrong input may be to blame.

        Its kind goes to `failed_kinds`, and not to `unknown_kinds`.
        """
        unknown = {p.evaluator: set(p.evaluator.unknown) for p, _ in self.tracer.programs}

        def forward(handles: Sequence[Any], chunk: int = 0) -> Any:
            try:
                return own(handles, chunk)
            finally:
                for evaluator, before in unknown.items():
                    self.failed_kinds.update(op.kind for op in evaluator.unknown - before)
                    evaluator.unknown &= before

        with Patches() as patches:
            own = patches.set(self, "forward", forward)
            yield

    @contextmanager
    def noting_rereads(self) -> Iterator[list[int]]:
        """Collect the source of each line that takes all of a request's tokens."""
        sources: list[int] = []

        def noted(tokens: TokenBuffer) -> object:
            sources.append(self.tracer.sources.here())
            return every_token.fget(tokens)

        with Patches() as patches:
            every_token = patches.set(TokenBuffer, "all", property(noted))
            yield sources

    def weights(self) -> Iterator[tuple[str, Array]]:
        registries = {id(r): r for program, r in self.tracer.programs if program.taps}.values()
        restored = {n: r.exact.values[n] for r in registries for n in r.exact.restored}
        for name, values in bound_weights(self._taps.own_weights):
            is_restored = self.state.exact and name in restored
            yield name, restored[name].float().numpy() if is_restored else values

    def finish_dump(self, folder: Path, dump_again: Callable[[Path], None]) -> None:
        if self.tracer.has_narrow_values:
            self.state.exact = False
            dump_again(folder / DECLARED)
        write_trace(self.tracer, folder)

    def prefill(self, ids: Sequence[int], last: int = 0) -> Array:
        self.forget()
        self.state.tokens, self.state.last = len(ids), last
        try:
            return super().prefill(ids, last)
        finally:
            self.state.tokens = self.state.last = 0

    def rows_at(self, ids: Sequence[int], name: str) -> Array | None:
        """Return one tap of a prompt, or None if there is no such tap. Later blocks do not run."""
        site, found = Tap.parse(name).site, dict[str, Array]()

        def watch(run: Pass) -> None:
            taps = next(p.taps for p, _ in self.tracer.programs if p.evaluator is run.evaluator)
            results = run.evaluator.graph.body.results
            own = [(tap, results[at]) for tap, at in taps if tap.site == site]

            def stop(*_: object) -> None:
                if all(value in run.values for _, value in own):
                    values = gather_shards([(tap, run.read(value).numpy()) for tap, value in own])
                    self._show(token_rows(values, len(ids)))
                    raise StopEvaluation

            if own and _is_in_block(site):
                run.after = stop

        with Patches() as patches, self.watching(watch):
            patches.set(self, "visit", lambda tap, rows: found.update({tap.name: rows}))
            found[LOGITS] = self.prefill(ids)
        return found.get(name)

    def enter(self, ids: Sequence[int]) -> None:
        def stop(run: Pass, op: Op) -> None:
            if not _is_in_block(op.module):
                return
            taps = next(p.taps for p, _ in self.tracer.programs if p.evaluator is run.evaluator)
            results = run.evaluator.graph.body.results
            ready = [(tap, run.read(results[at])) for tap, at in taps if results[at] in run.values]
            # A replica that has no tokens may come first.
            if any(_is_in_block(t.site) and x.is_floating_point() and x.numel() for t, x in ready):
                self._taps.values += gather_shards([(tap, x.numpy()) for tap, x in ready])
                raise StopEvaluation

        programs = (
            p for p, _ in self.tracer.programs if any(_is_in_block(t.site) for t, _ in p.taps)
        )
        if not any(_is_in_block(op.module) for p in programs for op in p.graph.body.ops):
            return
        with self.watching(lambda run: setattr(run, "before", stop)):
            super().prefill(ids)
        self._show(token_rows(self._taps.take(), len(ids)))

    @contextmanager
    def steering(self, targets: Sequence[int], experts: int) -> Iterator[None]:
        routers = SteeredRouters(targets, experts)
        with Patches() as patches:
            for program, _ in self.tracer.programs:
                graph = program.graph
                steered = {op: routers for op in graph.body.walk() if routers.computes(op, graph)}
                patches.update(program.evaluator.other, steered)
            yield

    def forget(self) -> None:
        super().forget()
        if not self._replica_of:  # every page is fresh again
            self.state.poison_pages()

    def _execute(self, contexts: Sequence[Any]) -> Any:
        self.state.begin_pass()
        self.state.wants_taps, self.state.taps = self.visit is not None, self._taps.values
        try:
            return super()._execute(contexts)
        except OpError as error:
            raise RuntimeError(
                f"{error}\n{self.tracer.sources.describe(error.op.source)}"
            ) from None

    def _logits(self, buffer: Any) -> Array:
        own = to_torch(buffer)
        # The port may have wrapped or moved the buffer that a graph returned.
        same = (rows for found, rows in self.state.outputs.values() if _is_same(found, own))
        rows = widened(next(same, own))
        return rows.reshape(-1, rows.shape[-1]).numpy().copy()


class TracedEncoder(TracedModel, MaxEncoder):
    pass


def _is_in_block(module: str) -> bool:
    return is_block(module) or depth_in_block(module) > 0


def _is_same(buffer: Any, tensor: torch.Tensor) -> bool:
    found = to_torch(buffer)
    is_alike = (found.dtype, found.shape) == (tensor.dtype, tensor.shape)
    return is_alike and torch.allclose(found, tensor, rtol=0, atol=0, equal_nan=True)


@contextmanager
def load_traced(
    candidate: Candidate,
    overrides: Mapping[str, Any],
    widened: Path,
    is_verified: bool = False,
    is_hollow: bool = False,
) -> Iterator[TracedModel]:
    """MAX takes seconds to verify a graph's custom ops, which preflight may have done already.

    If the checkpoint `is_hollow`, only the graphs matter, and no weight is computed.
    """

    def load(source: Candidate) -> TracedModel:
        stack.close()  # the hooks of a first try
        tracer = stack.enter_context(Tracer(source).installed())
        tracer.state.is_hollow = is_hollow
        config = pipeline_config(source, overrides)
        stack.enter_context(poisoning(source.port))
        return (TracedModel if TASKS[source.model.task].generates else TracedEncoder)(
            config, tracer
        )

    verify = (lambda *_: None) if is_verified else verifier(candidate.environment)
    with Patches() as patches, ExitStack() as stack:
        patches.set(KernelLibrary, "verify_custom_op", verify)
        with refusing(candidate.port, "The model cannot be built"):
            model = load_widened_if_refused(load, candidate, widened)
        yield model
