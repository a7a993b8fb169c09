"""Keeps the memory of a traced model's KV cache to what the requests that are played need."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from max.driver import Buffer
from max.pipelines.kv_cache.paged_kv_cache import jenga_cache_manager

from maxparity.candidate.max_pipeline.internals import MEASURE_FREE_MEMORY, SIZE_KV_CACHE
from maxparity.graph.numbers import untouched
from maxparity.patching import Patches

_SHORT = 16  # tokens, of each request in a large batch
_PLENTY = 1 << 44  # bytes


@contextmanager
def room_for(whole: int, memory: int | None = None) -> Iterator[None]:
    """Size the cache for so many requests of max_length, and for a full batch of short ones.

    MAX would make room for a full batch of max_length.
    """

    def size(*, max_batch_size: int, max_seq_len: int, **rest: Any) -> int:
        if memory:
            rest["available_kv_cache_memory"] = memory
        long = own(max_batch_size=min(whole, max_batch_size), max_seq_len=max_seq_len, **rest)
        short = own(max_batch_size=max_batch_size, max_seq_len=_SHORT, **rest)
        return int(max(long, short))

    with Patches() as patches:
        own = patches.set(*SIZE_KV_CACHE, staticmethod(size))
        yield


@contextmanager
def unbounded() -> Iterator[None]:
    """Hold one request of any length, in pages that take memory only once they are written."""
    with room_for(1, _PLENTY), Patches() as patches:
        patches.set(*MEASURE_FREE_MEMORY, lambda _: 2 * _PLENTY)
        patches.set(jenga_cache_manager, "Buffer", _UntouchedBuffer)
        yield


class _UntouchedBuffer:
    """The cache's manager makes its buffers in no other way."""

    @staticmethod
    def zeros(shape: Sequence[int], dtype: Any, device: Any = None) -> Any:
        size = math.prod(shape) * dtype.size_in_bytes
        return Buffer.from_dlpack(untouched([size], torch.uint8)).view(dtype, list(shape))
