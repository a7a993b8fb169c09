"""Runs MAX's pipeline for embeddings, which has no cache and no steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from max.pipelines.context import TextContext, TokenBuffer
from max.pipelines.request import RequestID

from maxparity.candidate.max_pipeline.pipeline import MaxModel
from maxparity.candidate.rows import padded_rows, token_rows
from maxparity.records.serving import Runtime
from maxparity.store.dumps.tensors import Array


class MaxEncoder(MaxModel):
    def prefill(self, ids: Sequence[int], last: int = 0) -> Array:
        """Return each token's state. A port that pools whatever it is told has them as a tap."""
        states = self._run([ids])
        taps = list(token_rows(self._taps.take(), len(ids)))
        self._show(taps)
        whole = (rows for _, rows in taps[::-1] if rows.shape == (len(ids), states.shape[1]))
        return states if len(states) == len(ids) else next(whole, states)

    def embed(self, batch: Sequence[Sequence[int]]) -> Array:
        vectors = self._run(batch)
        self._show(padded_rows(self._taps.take(), list(map(len, batch))))
        return vectors

    def _run(self, batch: Sequence[Sequence[int]]) -> Array:
        longest = self.runtime.max_length
        contexts = [
            TextContext(request_id=RequestID(), max_length=longest, tokens=TokenBuffer(tokens))
            for tokens in (np.array(ids, dtype=np.int64) for ids in batch)
        ]
        return self._logits(self._execute(contexts).logits)

    def _prepare(self, contexts: Sequence[Any]) -> Any:
        return self._model.prepare_initial_token_inputs(
            replica_batches=[list(contexts)], kv_cache_inputs=None
        )

    def _describe_runtime(self) -> Runtime:
        return Runtime(
            max_length=self._model.max_seq_len,
            max_batch_size=self._pipeline.max_batch_size,
            chunked_prefill=False,
            devices=len(self._model.devices),
        )
