"""An attention whose every choice is an option, to stand in for a reference module's own.

The module keeps its projections and norms. It is handed an identity rotation, and RoPE is
applied here instead. This is used only after it has been seen to reproduce the module.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

_NAME = "maxparity"


@dataclass
class AttentionStyle:
    scale: float | None = None  # None: whatever the module asks for
    softcap: float | None = None
    sinks: Tensor | None = None  # a logit for each head
    clip: float | None = None
    tiled_heads: bool = False
    nearest: float = 0  # the least distance from a query back to a key that it sees
    window: float | None = None
    speeds: Tensor | None = None  # RoPE's radians a position, for each pair; None: no rotation
    magnitude: float = 1.0
    adjacent: bool = False
    rotates_last: bool = False  # which end of a head a partial rotation takes
    position_scale: float = 1.0
    query_offset: float = 0
    rounded: str | None = None  # which of RoPE's terms passes through bfloat16
    head_dim: int = 0
    grouped: bool = False

    def install(self, module: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        module.maxparity_style = self
        # The public setter would also change sub-configs, which the mutant's copy shares.
        module.config._attn_implementation_internal = _NAME
        if not isinstance(kwargs.get("position_embeddings"), tuple):
            return kwargs
        cos, sin = kwargs["position_embeddings"]
        return kwargs | {"position_embeddings": (torch.ones_like(cos), torch.zeros_like(sin))}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, asked: dict[str, Any]) -> Tensor:
        """Take [1, heads, tokens, size] and return [1, tokens, heads, size]."""
        heads, tokens, size = query.shape[1:]
        if self.scale is None:
            self.scale = asked.get("scaling") or size**-0.5
            self.softcap, self.sinks = asked.get("softcap"), asked.get("s_aux")
            self.head_dim, self.grouped = size, 1 < key.shape[1] < heads
        if self.clip is not None:
            query, key, value = (x.clamp(-self.clip, self.clip) for x in (query, key, value))
        at = torch.arange(tokens, device=query.device)
        query, key = self._rotate(query, at + self.query_offset), self._rotate(key, at)
        order, groups = torch.arange(heads, device=query.device), key.shape[1]
        owner = order % groups if self.tiled_heads else order // (heads // groups)
        scores = query @ key[:, owner].mT * self.scale
        if self.softcap is not None:
            scores = self.softcap * torch.tanh(scores / self.softcap)
        distance = at[:, None] - at
        hidden = (distance < self.nearest) | (distance >= (self.window or tokens))
        scores = scores.float().masked_fill(hidden, -1e30)
        if self.sinks is not None:
            sinks = self.sinks.to(scores).reshape(1, -1, 1, 1).expand(1, heads, tokens, 1)
            scores = torch.cat([scores, sinks], dim=-1)
        weights = scores.softmax(dim=-1)[..., :tokens].to(value.dtype)
        return (weights @ value[:, owner]).transpose(1, 2).contiguous()

    def _rotate(self, x: Tensor, positions: Tensor) -> Tensor:
        if self.speeds is None:
            return x

        def term(name: str, values: Tensor) -> Tensor:
            return (values.bfloat16() if self.rounded == name else values).float()

        speeds = term("frequencies", self.speeds.to(x.device)) * self.position_scale
        angles = term("angles", term("positions", positions)[:, None] * speeds)
        cos, sin = (
            term("table", f(angles) * self.magnitude).to(x.dtype) for f in (torch.cos, torch.sin)
        )
        pairs = len(speeds)
        start = x.shape[-1] - 2 * pairs if self.rotates_last else 0
        middle, end = start + pairs, start + 2 * pairs
        first = slice(start, end, 2) if self.adjacent else slice(start, middle)
        second = slice(start + 1, end, 2) if self.adjacent else slice(middle, end)
        turned = x.clone()
        turned[..., first] = x[..., first] * cos - x[..., second] * sin
        turned[..., second] = x[..., second] * cos + x[..., first] * sin
        return turned


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **asked: Any) -> Any:
    return module.maxparity_style.attend(query, key, value, asked), None


AttentionInterface.register(_NAME, _attend)


def possible_styles(kwargs: dict[str, Any]) -> Iterator[AttentionStyle]:
    """Yield what the module may be doing, judging by its arguments on the longest probe."""
    plain = AttentionStyle()
    mask = kwargs.get("attention_mask")
    if isinstance(mask, Tensor) and mask.ndim == 4:
        last = mask[0, 0, -1]
        seen = int((last if last.dtype == torch.bool else last == 0).sum())
        plain.window = seen if seen < len(last) else None
    tables = kwargs.get("position_embeddings")
    if isinstance(tables, tuple) and tables[0].ndim == 3 and tables[0].shape[1] > 1:
        cos, sin = (table[0].double() for table in tables)
        speeds = torch.atan2(sin[1], cos[1])
        half = len(speeds) // 2
        if torch.equal(speeds[:half], speeds[half:]):
            speeds = speeds[:half]
        elif torch.equal(speeds[0::2], speeds[1::2]):
            speeds = speeds[0::2]
        turned = replace(plain, speeds=speeds, magnitude=float(cos[0, 0]))
        for rotates_last, adjacent in product((False, True), repeat=2):
            yield replace(turned, adjacent=adjacent, rotates_last=rotates_last)
    yield plain
