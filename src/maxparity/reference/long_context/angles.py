"""Sees, and can replace, the angles of a rotary embedding, however a model lays them out."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Which argument holds the angles.
_TAKE_ANGLES = {torch.cos: 0, torch.sin: 0, Tensor.cos: 0, Tensor.sin: 0, torch.polar: 1}


class Angles(TorchFunctionMode):
    """`visit` takes [tokens, frequencies], and returns angles to use in their place, or None."""

    def __init__(self, tokens: int, visit: Callable[[Tensor], Tensor | None]) -> None:
        super().__init__()
        self._tokens, self._visit = tokens, visit

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        at = _TAKE_ANGLES.get(func, len(args))
        if at < len(args) and args[at].ndim > 1 and args[at].shape[-2] == self._tokens:
            # Multimodal positions have several sections, which text fills alike.
            sections = args[at].reshape(-1, *args[at].shape[-2:])
            if (sections == sections[0]).all() and (other := self._visit(sections[0])) is not None:
                args = (*args[:at], other.expand_as(args[at]), *args[at + 1 :])
        return func(*args, **(kwargs or {}))
