"""Keeps the memory of a traced model's KV cache to what the requests that are played need."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from max.pipelines.lib.memory_estimation import MemoryEstimator

_SHORT = 16  # tokens, of each request in a large batch


@contextmanager
def room_for(whole: int) -> Iterator[None]:
    """Size the cache for so many requests of max_length, and for a full batch of short ones.

    MAX would make room for a full batch of max_length. Only a private method decides that.
    """
    own = MemoryEstimator._calculate_kv_cache_size

    def size(*, max_batch_size: int, max_seq_len: int, **rest: Any) -> int:
        long = own(max_batch_size=min(whole, max_batch_size), max_seq_len=max_seq_len, **rest)
        short = own(max_batch_size=max_batch_size, max_seq_len=_SHORT, **rest)
        return int(max(long, short))

    with patch.object(MemoryEstimator, "_calculate_kv_cache_size", staticmethod(size)):
        yield
