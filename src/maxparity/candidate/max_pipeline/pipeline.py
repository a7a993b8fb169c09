"""Builds MAX's own pipeline and steps its model without the sampler."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import click
import numpy as np
from max.pipelines import PIPELINE_REGISTRY, PipelineConfig
from max.pipelines.context import TextContext, TokenBuffer
from max.pipelines.lib import PipelineModel
from max.pipelines.lib.pipeline_args import PipelineArgs
from max.pipelines.modeling.types import PipelineTask
from max.pipelines.request import RequestID

from maxparity.candidate.interface import Forward, Visit
from maxparity.candidate.max_pipeline import local_files  # noqa: F401
from maxparity.candidate.max_pipeline.buffers import bound_weights, to_numpy
from maxparity.candidate.max_pipeline.graph_taps import Taps
from maxparity.candidate.max_pipeline.internals import (
    avoids_vendor_matmuls,
    cli_serve,
    model_of,
    pipeline_config_options,
    without_sampler,
)
from maxparity.candidate.max_pipeline.tokenizer import PortTokenizer
from maxparity.candidate.options import serve_options
from maxparity.candidate.rows import batch_rows, token_rows
from maxparity.records.plan import Candidate
from maxparity.records.serving import Runtime
from maxparity.records.taps import Tap
from maxparity.store.dumps.tensors import Array


def pipeline_config(candidate: Candidate, overrides: Mapping[str, Any]) -> Any:
    """Resolve the config as `max serve` would. Nothing is compiled."""
    with cli_serve.make_context("max serve", serve_options(candidate, overrides)) as context:
        server_only = inspect.signature(cli_serve.callback).parameters
        options = {k: v for k, v in context.params.items() if k not in server_only}
        args = _args_parser()(**options)
    return PipelineConfig.from_args(args)


@cache
def _args_parser() -> Any:
    return pipeline_config_options(lambda **given: PipelineArgs.from_flat_kwargs(**given))


def task_of(config: Any) -> Any:
    embeds = config.task == PipelineTask.EMBEDDINGS_GENERATION
    return config.task if embeds else PipelineTask.TEXT_GENERATION


def architecture_of(config: Any) -> Any:
    return PIPELINE_REGISTRY.architecture_for_config(config, task_of(config))


def serve_flags() -> list[str]:
    """List the options of `max serve`, spelt as `max_args` takes them."""
    params = cli_serve.get_params(click.Context(cli_serve))
    return [flag.lstrip("-").replace("-", "_") for param in params for flag in param.opts]


class MaxModel:
    """The pipeline's model, batch processor and KV cache, fed token ids of our choice."""

    def __init__(self, config: Any, taps: Taps | None = None) -> None:
        """`taps` comes from `tapping`, which must last as long as the model."""
        self._config, self._taps = config, taps or Taps()
        self.visit: Visit | None = None
        self._replicas: int = config.model.data_parallel_degree
        self._replica_of: dict[Any, int] = {}  # of each open request
        built = PIPELINE_REGISTRY.retrieve_factory(config, task_of(config))
        with without_sampler():
            self._pipeline = built.factory()
        self._model = model_of(self._pipeline)
        self.cache: Any = getattr(self._pipeline, "kv_manager", None)
        self._context_type = architecture_of(config).context_type
        self.tokenizer = PortTokenizer(built.tokenizer, config)
        self.runtime = self._describe_runtime()

    @property
    def mixers(self) -> set[str]:
        return self._taps.mixers

    def weights(self) -> Iterator[tuple[str, Array]]:
        return bound_weights(self._taps.own_weights)

    def settings(self) -> dict[str, Any]:
        """Later configs win, as they are nearer to the graph."""
        configs = self._model.arch_config, *self._taps.configs
        return {k: v for config in configs for k, v in getattr(config, "__dict__", {}).items()}

    def finish_dump(self, folder: Path, dump_again: Callable[[Path], None]) -> None:
        """A compiled model has only its taps."""

    def prefill(self, ids: Sequence[int], last: int = 0) -> Array:
        context = self._claim(ids, len(ids))  # so the probes reach every replica
        try:
            self.cache.alloc(context).synchronize()
            logits = self._logits(self._execute([context]).logits)
        finally:
            self.close(context)
        self._show(token_rows(self._taps.take(), len(ids), last))
        return logits

    def enter(self, ids: Sequence[int]) -> None:
        """A compiled graph runs only as a whole."""

    def steering(self, targets: Sequence[int], experts: int) -> AbstractContextManager[None]:
        """Its routers choose for themselves."""
        return nullcontext()

    def open(self, ids: Sequence[int]) -> Any:
        return self._claim(ids, len(self._replica_of))

    def _claim(self, ids: Sequence[int], turn: int) -> Any:
        tokens = TokenBuffer(np.array(ids, dtype=np.int64))
        if self._context_type is TextContext:
            context = TextContext(
                request_id=RequestID(), max_length=self._model.max_seq_len, tokens=tokens
            )
        else:  # only the port's tokenizer knows how to fill a context of its own
            context = self.tokenizer.context_like(ids)
            if context.tokens.all.tolist() != list(ids):
                context.tokens = tokens
        self.cache.claim(context, replica_idx=turn % self._replicas)
        self._replica_of[context.request_id] = turn % self._replicas
        return context

    def forward(self, handles: Sequence[Any], chunk: int = 0) -> Forward:
        for context in handles:
            self.cache.alloc(context).synchronize()
            if 0 < chunk < context.tokens.active_length:
                context.tokens.chunk(chunk)
        spans = [
            range(t.processed_length, t.processed_length + t.active_length)
            for t in (context.tokens for context in handles)
        ]
        outputs, lengths = self._execute(handles), list(map(len, spans))
        last = outputs.next_token_logits
        # The model takes the requests replica by replica.
        replicas = np.array([self._replica_of[context.request_id] for context in handles])
        places = [r.argsort(stable=True).argsort() for r in (replicas, replicas.repeat(lengths))]

        def in_order(rows: Array) -> Array:
            return next((rows[at] for at in places[::-1] if len(at) == len(rows)), rows)

        taps = batch_rows(self._taps.take(), sum(lengths))
        self._show((tap, in_order(rows)) for tap, rows in taps)
        return Forward(spans, in_order(self._logits(outputs.logits if last is None else last)))

    def advance(self, handle: Any, token: int) -> None:
        handle.update(token)
        self.cache.step(handle)

    def close(self, handle: Any) -> None:
        del self._replica_of[handle.request_id]
        self.cache.release(handle)
        self._pipeline.release(handle.request_id)

    def forget(self) -> None:
        if self.runtime.prefix_caching:
            self.cache.reset_prefix_cache()

    def _prepare(self, contexts: Sequence[Any]) -> Any:
        batches = [
            [context for context in contexts if self._replica_of[context.request_id] == replica]
            for replica in range(self._replicas)
        ]
        return self._pipeline.prepare_batch(batches)[0]

    def _execute(self, contexts: Sequence[Any]) -> Any:
        inputs = self._prepare(contexts)
        # On a CPU the inputs are copied in the background, and `execute` does not wait for that.
        for device in self._model.devices:
            device.synchronize()
        return self._model.execute(model_inputs=inputs)

    def _logits(self, buffer: Any) -> Array:
        values = to_numpy(buffer)
        return values.reshape(-1, values.shape[-1])

    def _show(self, taps: Iterable[tuple[Tap, Array]]) -> None:
        if self.visit:
            for tap, rows in taps:
                self.visit(tap, rows)

    def _describe_runtime(self) -> Runtime:
        cache = self._config.model.kv_cache
        logprobs = type(self._model).compute_log_probabilities
        return Runtime(
            max_length=self._model.max_seq_len,
            page_size=cache.kv_cache_page_size,
            max_batch_size=self._pipeline.max_batch_size,
            chunked_prefill=self._config.runtime.enable_chunked_prefill,
            prefix_caching=cache.enable_prefix_caching,
            penalties=self._config.sampling.enable_penalties,
            has_logprobs=logprobs is not PipelineModel.compute_log_probabilities,
            devices=len(self._model.devices),
        )


def as_served(candidate: Candidate) -> tuple[dict[str, bool], dict[str, bool]]:
    """Return what the server does and a stepped model does not, and the options that follow.

    For graph capture on AMD, MAX leaves out the vendor's matmuls.
    """
    config = pipeline_config(candidate, {})
    runtime = {
        "graph_capture": bool(config.runtime.device_graph_capture),
        "overlap": bool(config.runtime.enable_overlap_scheduler),
    }
    return runtime, {"disable_vendor_blas_fallback": True} if avoids_vendor_matmuls(config) else {}
