"""Has sparse attention choose the same keys on both sides, where positions are skipped."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_NEAR_TIE = 1e-4  # of the largest score


class KeysFirst(TorchFunctionMode):
    """Settles a sparse attention's choice between a real key and the zeros, which all score 0.

    A tie goes to the key. In 16 bits, where any score may round across zero, every key wins.
    """

    def __init__(self, held: list[int], is_exact: bool) -> None:
        super().__init__()
        self._held, self._is_exact = held, is_exact
        self.is_near_a_tie = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        keys = self._held[-1] + 1
        if func in (torch.topk, Tensor.topk) and args[0].shape[-1] == keys > len(self._held):
            scores = args[0].clone()
            own = scores[..., self._held]
            is_seen = own > torch.finfo(own.dtype).min / 2
            size = own.abs() * is_seen
            if self._is_exact:
                is_near = (size > 0) & (size < _NEAR_TIE * size.amax(-1, keepdim=True))
                self.is_near_a_tie |= bool(is_near.any())
            scores[..., self._held] = own.masked_fill(own == 0 if self._is_exact else is_seen, 1)
            args = (scores, *args[1:])
        return func(*args, **(kwargs or {}))
