"""How a traced model's buffers are allocated: a cache no larger than needed, and NaN first."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from max.driver import Buffer
from max.pipelines.graph_input_stager import GraphInputStaging
from max.pipelines.kv_cache.paged_kv_cache import jenga_cache_manager

from maxparity.candidate.max_pipeline.internals import MEASURE_FREE_MEMORY, SIZE_KV_CACHE
from maxparity.candidate.traced.tracing.program import to_torch
from maxparity.graph.numbers import untouched
from maxparity.patching import Patches
from maxparity.records.plan import Port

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


class _ActsAsBuffer(type):
    """Buffer is native, and its constructor cannot be wrapped, so a class stands in for it."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        buffer = Buffer(*arguments, **keywords)
        if not any(hasattr(given, "__array__") for given in (*arguments, *keywords.values())):
            _poison(buffer)
        return buffer

    def __getattr__(cls, name: str) -> Any:
        return getattr(Buffer, name)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Buffer)


class _FreshBuffer(metaclass=_ActsAsBuffer):
    pass


def _poison(buffer: Buffer) -> None:
    """A whole number cannot be NaN, and 0 is too often right."""
    if buffer.dtype.size_in_bits >= 16 and buffer.num_elements:
        to_torch(buffer).fill_(torch.nan if buffer.dtype.is_float() else 1)


@contextmanager
def poisoning(port: Port | None) -> Iterator[None]:
    """Fill new buffers, so that a read before any write shows, and in the same way each time.

    It affects staged inputs, the port's modules and MAX's architectures, which must be imported.
    """
    folders = (str(port.source), str(port.snapshot)) if port else ()

    def is_of_a_model(path: str, module: ModuleType) -> bool:
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        return file.startswith(folders) or path.startswith("max.pipelines.architectures.")

    def staged(staging: GraphInputStaging, name: str, shape: tuple[int, ...]) -> Any:
        host, devices = stage(staging, name, shape)
        if name not in (seen := names.setdefault(staging, set())):  # a later call shares it
            seen.add(name)
            _poison(host)
        return host, devices

    names = WeakKeyDictionary[GraphInputStaging, set[str]]()
    with Patches() as patches:
        stage = patches.set(GraphInputStaging, "get", staged)
        patches.set_imported("Buffer", Buffer, _FreshBuffer, is_of_a_model)
        yield
