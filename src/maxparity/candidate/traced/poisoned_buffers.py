"""Fills the buffers that a model allocates with NaN, so that a read before any write shows."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from max.driver import Buffer

from maxparity.candidate.traced.tracing.program import to_torch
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
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            names = getattr(module, "__dict__", {})
            is_own = (names.get("__file__") or "").startswith(folders)
            is_model = is_own or name.startswith("max.pipelines.architectures.")
            if is_model and names.get("Buffer") is Buffer:
                stack.enter_context(patch.object(module, "Buffer", _FreshBuffer))
        yield
