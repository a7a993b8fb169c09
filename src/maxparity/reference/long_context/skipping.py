"""Lets a transformers model skip positions, whose keys and values are then zero.

The zeros are never stored. A layer gets them spelt out while it runs or, folded, as one row that
its mask counts as many times: a softmax gives the same for both.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from maxparity.reference.load.model import Decoder, Model


def can_fold(model: Model) -> bool:
    """The mask must be added to the scores, and nothing else may count the keys."""
    config = model.config.get_text_config()
    is_plain = model._supports_attention_backend and config._attn_implementation == "eager"
    return is_plain and not hasattr(config, "index_topk")


def skip_to(decoder: Decoder, position: int, folds: bool = False) -> None:
    """Have the next token take that position. With `folds`, the pass must run in `folding`."""
    if not hasattr(decoder.cache, "layers"):
        raise ValueError("The model keeps no cache of layers, so it cannot skip positions.")
    for layer in decoder.cache.layers:
        if isinstance(getattr(layer, "keys", None), Tensor):
            if "rows" not in vars(layer):
                layer.rows = _Rows(layer, folds)
            layer.rows.length = position


class _Rows:
    """Takes over one layer of a cache, and keeps the position of each row."""

    def __init__(self, layer: Any, folds: bool) -> None:
        self.length: int = layer.get_seq_length()
        self._window: int | None = layer.sliding_window if layer.is_sliding else None
        self._folds = folds
        self._held = {"keys": layer.keys, "values": layer.values}
        self._positions = torch.arange(self.length - layer.keys.shape[-2], self.length)
        layer.update, layer.get_mask_sizes = self._update, self._mask_sizes
        layer.get_seq_length = lambda: self.length
        if (indexer := getattr(layer, "indexer_keys", None)) is not None:
            self._indexed = self._positions, indexer
            layer.update_indexer = self._update_indexer

    def _mask_sizes(self, tokens: int) -> tuple[int, int]:
        first = max(self.length - self._window + 1, 0) if self._window else 0
        return self.length + tokens - first, first

    def _update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, ...]:
        tokens = keys.shape[-2]
        size, first = self._mask_sizes(tokens)
        self._positions = torch.cat([self._positions, torch.arange(tokens) + self.length])
        self.length += tokens
        for name, new in (("keys", keys), ("values", values)):
            self._held[name] = torch.cat([self._held[name], new], -2)
        is_seen = self._positions >= first
        seen = [rows[..., is_seen, :] for rows in self._held.values()]
        if self._folds:
            return tuple(functional.pad(rows, (0, 0, 1, 0)) for rows in seen)
        return tuple(_spelt_out(rows, self._positions[is_seen] - first, size) for rows in seen)

    def _update_indexer(self, keys: Tensor) -> Tensor:
        """It comes after the update of the keys and values."""
        new = torch.arange(self.length - keys.shape[-2], self.length)
        positions, rows = self._indexed
        self._indexed = positions, rows = torch.cat([positions, new]), torch.cat([rows, keys], -2)
        return _spelt_out(rows, positions, self.length)


def _spelt_out(rows: Tensor, places: Tensor, size: int) -> Tensor:
    whole = rows.new_zeros((*rows.shape[:-2], size, rows.shape[-1]))
    whole[..., places, :] = rows
    return whole


@contextmanager
def folding(blocks: Iterable[nn.Module], held: list[int]) -> Iterator[None]:
    """Fold each block's mask, in a pass that ends with the last of the positions that are held."""

    def fold(value: Any) -> Any:
        if not (isinstance(value, Tensor) and value.ndim == 4 and value.shape[:2] == (1, 1)):
            return value
        first = held[-1] + 1 - value.shape[-1]
        columns = [position - first for position in held if position >= first]
        is_seen = value == 0
        zeros = is_seen.sum(-1, keepdim=True) - is_seen[..., columns].sum(-1, keepdim=True)
        count = zeros.double().log().clamp(min=torch.finfo(value.dtype).min).to(value.dtype)
        return torch.cat([count, value[..., columns]], -1)

    def before(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        return tuple(map(fold, args)), {name: fold(value) for name, value in kwargs.items()}

    with ExitStack() as stack:
        for block in blocks:
            stack.callback(block.register_forward_pre_hook(before, with_kwargs=True).remove)
        yield
