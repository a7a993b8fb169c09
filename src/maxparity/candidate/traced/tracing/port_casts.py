"""Notes what the port rounds to 16 bits as it loads, for the exact evaluation."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from maxparity.candidate.pytorch.float32 import StayInFloat32
from maxparity.candidate.traced.tracing.originals import Originals
from maxparity.graph.numbers import NARROW_DTYPES
from maxparity.stacks import callers

_PASSED_OVER = (os.path.dirname(torch.__file__) + os.sep, __file__)


class PortCasts(TorchFunctionMode):
    """Computes each of the port's 16-bit results again, in float32 and from unrounded operands."""

    def __init__(self, casts: Originals, is_own: Callable[[str], bool]) -> None:
        super().__init__()
        self._casts, self._is_own = casts, is_own

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        call = args, kwargs or {}
        if not self._is_own(_caller()):
            return func(*call[0], **call[1])
        name = getattr(func, "__name__", "")
        if name == "__setitem__" or (name.endswith("_") and not name.endswith("__")):
            wide = self._wide(call) if _is_narrow(args[0]) else None  # before it is overwritten
            found, narrow = func(*call[0], **call[1]), args[0]
        else:
            found = narrow = func(*call[0], **call[1])
            wide = self._wide(call) if _is_narrow(narrow) else None
        if wide:
            with suppress(RuntimeError):  # such as a view of bits
                with StayInFloat32():
                    exact = func(*wide[0], **wide[1])
                exact = wide[0][0] if exact is None else exact
                if exact.shape == narrow.shape and not torch.equal(exact, narrow.to(exact.dtype)):
                    self._casts.add(exact, narrow.dtype, narrow)
        return found

    def watched(self, adapter: Callable[..., Any]) -> Callable[..., Any]:
        """NumPy has no mode, so a profiler sees each wide array that the adapter casts."""

        @wraps(adapter)
        def adapt(*args: Any, **kwargs: Any) -> Any:
            outer = sys.getprofile()
            sys.setprofile(self._note_astype)
            try:
                return adapter(*args, **kwargs)
            finally:
                sys.setprofile(outer)

        return adapt

    def _note_astype(self, frame: FrameType, event: str, callee: Any) -> None:
        if event != "c_call" or callee.__name__ != "astype":
            return
        array = callee.__self__
        is_wide = isinstance(array, np.ndarray) and array.dtype in (np.float32, np.float64)
        if is_wide and array.size and self._is_own(frame.f_code.co_filename):
            wide = torch.from_numpy(np.array(array, np.float32, order="C"))
            if not torch.equal(wide, wide.bfloat16().float()):
                for dtype in NARROW_DTYPES:
                    self._casts.add(wide, dtype)

    def _wide(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._wide, value))
        if isinstance(value, dict):
            return {name: self._wide(part) for name, part in value.items()}
        if not isinstance(value, Tensor):
            return value
        if not _is_narrow(value):
            return value.clone()  # the port may go on to change its own
        original = self._casts.restore(value)
        return (value if original is None else original).to(torch.float32, copy=True)


def _is_narrow(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in NARROW_DTYPES and value.numel() > 0


def _caller() -> str:
    files = (frame.f_code.co_filename for frame in callers())
    return next((file for file in files if not file.startswith(_PASSED_OVER)), "")
