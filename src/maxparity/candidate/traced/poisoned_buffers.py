"""Fills the buffers that a model allocates with NaN, so that a read before any write shows."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from max.driver import Buffer

from maxparity.candidate.traced.tracing.program import to_torch
from maxparity.patching import Patches
from maxparity.records.plan import Port


class _ActsAsBuffer(type):
    """Buffer is native, and its constructor cannot be wrapped, so a class stands in for it."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        buffer = Buffer(*arguments, **keywords)
        is_copy = any(hasattr(given, "__array__") for given in (*arguments, *keywords.values()))
        if not is_copy and buffer.dtype.is_float() and buffer.dtype.size_in_bits >= 16:
            to_torch(buffer).fill_(torch.nan)
        return buffer

    def __getattr__(cls, name: str) -> Any:
        return getattr(Buffer, name)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Buffer)


class _FreshBuffer(metaclass=_ActsAsBuffer):
    pass


@contextmanager
def poisoning(port: Port | None) -> Iterator[None]:
    """Affects the port's modules and MAX's architectures, which must be imported already."""
    folders = (str(port.source), str(port.snapshot)) if port else ()

    def is_of_a_model(path: str, module: ModuleType) -> bool:
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        return file.startswith(folders) or path.startswith("max.pipelines.architectures.")

    with Patches() as patches:
        patches.set_imported("Buffer", Buffer, _FreshBuffer, is_of_a_model)
        yield
