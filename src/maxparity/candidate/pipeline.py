"""Builds MAX's own pipeline and steps its model without the sampler."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click
import numpy as np

# The parser of `max serve` is private, and nothing public turns its options into a config.
from max._entrypoints.cli.config import pipeline_config_options
from max._entrypoints.pipelines import cli_serve
from max.driver import Buffer
from max.pipelines import PIPELINE_REGISTRY, PipelineConfig
from max.pipelines.context import TextContext, TokenBuffer
from max.pipelines.lib.graph_specs import CompiledArtifacts
from max.pipelines.lib.pipeline_args import PipelineArgs
from max.pipelines.lib.pipeline_variants import text_generation
from max.pipelines.request import RequestID

from maxparity.candidate.options import serve_options
from maxparity.candidate.widen import needs_widening, widen
from maxparity.records.plan import Candidate
from maxparity.store.tensors import Array


def pipeline_config(candidate: Candidate, overrides: Mapping[str, Any]) -> Any:
    """Resolve the config as `max serve` would. Nothing is compiled."""
    with cli_serve.make_context("max serve", serve_options(candidate, overrides)) as context:
        server_only = inspect.signature(cli_serve.callback).parameters
        options = {k: v for k, v in context.params.items() if k not in server_only}
        args = pipeline_config_options(lambda **kw: PipelineArgs.from_flat_kwargs(**kw))(**options)
    return PipelineConfig.from_args(args)


def serve_flags() -> list[str]:
    """List the options of `max serve`, spelt as `max_args` takes them."""
    params = cli_serve.get_params(click.Context(cli_serve))
    return [flag.lstrip("-").replace("-", "_") for param in params for flag in param.opts]


def to_numpy(buffer: Any) -> Array:
    """Copy a buffer to the host: MAX may reuse its memory in the next step."""
    host = buffer if isinstance(buffer, Buffer) else Buffer.from_dlpack(buffer)
    return np.array(host.to_numpy())


class MaxModel:
    """The pipeline's model, batch processor and KV cache, fed token ids of our choice."""

    def __init__(self, candidate: Candidate, overrides: Mapping[str, Any]) -> None:
        self._config = pipeline_config(candidate, overrides)
        factory = PIPELINE_REGISTRY.retrieve_factory(self._config).factory
        # The sampler costs a compile and raises on NaN logits, and no option leaves it out.
        no_sampler: tuple[Any, Any] = (CompiledArtifacts(), defaultdict(lambda: None))
        with patch.object(text_generation, "load_sampler_graphs", return_value=no_sampler):
            self._pipeline = factory()
        # The pipeline's public `execute` always samples, so take its model.
        self._model = self._pipeline._pipeline_model
        self.arch_config = self._model.arch_config

    def prefill(self, ids: Sequence[int]) -> Array:
        """Return the logits of a new request: [tokens, vocab] with echo, else [1, vocab]."""
        with self._request(ids) as context:
            return self._step(context)

    def decode(self, prompt: Sequence[int], forced: Sequence[int]) -> Array:
        """Return the logits that predict each forced token, feeding them one at a time."""
        rows = []
        with self._request(prompt) as context:
            for token in forced:
                rows.append(self._step(context)[-1])
                context.update(token)
                self._pipeline.kv_manager.step(context)
        return np.stack(rows)

    @contextmanager
    def _request(self, ids: Sequence[int]) -> Iterator[Any]:
        context = TextContext(
            request_id=RequestID(),
            max_length=self._model.max_seq_len,
            tokens=TokenBuffer(np.array(ids, dtype=np.int64)),
        )
        self._pipeline.kv_manager.claim(context, replica_idx=0)
        try:
            yield context
        finally:
            self._pipeline.kv_manager.release(context)
            self._pipeline.release(context.request_id)

    def _step(self, context: Any) -> Array:
        self._pipeline.kv_manager.alloc(context).synchronize()
        idle: list[list[Any]] = [[] for _ in range(self._config.model.data_parallel_degree - 1)]
        inputs, _, _ = self._pipeline.prepare_batch([[context], *idle])
        logits = to_numpy(self._model.execute(model_inputs=inputs).logits)
        return logits.reshape(-1, logits.shape[-1])


def load_model(candidate: Candidate, overrides: Mapping[str, Any], widened: Path) -> MaxModel:
    """Load the candidate, from a float32 copy written to `widened` if MAX insists on one."""
    try:
        return MaxModel(candidate, overrides)
    except ValueError as error:
        if not needs_widening(error):
            raise
    copy = candidate.model_copy(update={"model": widen(candidate.model, widened)})
    return MaxModel(copy, overrides)
