"""Sees a mixture of experts choose, and can make it take the candidate's choice instead.

Every router ends in a top-k over the experts, so that call is intercepted, whatever surrounds it.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from maxparity.reference.load.hooks import while_running
from maxparity.store.dumps.tensors import Array

_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
MOST_NOISE = 0.03  # of the scores' spread: no near-tie excuses more than a few times this
_MASKED = -1e3  # a router closes a group with a score of zero, or with one below this


def count_experts(module: nn.Module, config: Any) -> int:
    if not hasattr(module, "experts"):
        return 0
    counts = (getattr(config, name, None) for name in _COUNTS)
    return next((count for count in counts if isinstance(count, int)), 0)


@dataclass
class ExpertChoice:
    """One pass through one mixture."""

    experts: int
    forced: Array | None = None  # [tokens, k]
    any_k: bool = False  # judge the forced choice as a top-k of its own size
    chosen: Array | None = None  # by the module itself
    scores: Tensor | None = None
    trails: list[Array] = field(default_factory=list)  # of each stage: groups, then experts
    leads: Tensor | None = None  # by how much each group is surely open, if there are groups

    @property
    def margin(self) -> Array:
        """How far each token's forced experts trail the best, as a share of the scores' spread."""
        assert self.scores is not None
        worst: Array = np.max(self.trails, axis=0) / _spread(self.scores).cpu().numpy()
        return worst

    def noise(self, rounded: "ExpertChoice", dtype: torch.dtype) -> Array:
        """A reference may score in float32 whatever it runs in, where a port rounds to `dtype`."""
        assert self.scores is not None
        assert rounded.scores is not None
        gaps = (rounded.scores.double() - self.scores.double()).abs().nan_to_num(0, 0, 0)
        gaps = gaps.maximum(self.scores.abs().nan_to_num(0, 0, 0) * torch.finfo(dtype).eps / 2)
        noise: Array = (gaps.amax(1) / _spread(self.scores)).clamp(max=MOST_NOISE).cpu().numpy()
        return noise


def _spread(scores: Tensor) -> Tensor:
    finite = scores.double().masked_fill(~scores.isfinite(), torch.nan)
    deviation = finite - finite.nanmean(1, keepdim=True)
    return deviation.square().nanmean(1).sqrt().clamp(min=1e-30)


class TopKHook(TorchFunctionMode):
    """Shows `choose` each top-k, and gives the caller the places that it returns."""

    def choose(self, scores: Tensor, best: Tensor) -> Tensor | None:
        """`best` holds the top-k's own places. Return None to leave it alone."""
        raise NotImplementedError

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        is_top_k = func in (torch.topk, Tensor.topk)
        if not is_top_k or (ids := self.choose(args[0], result.indices)) is None:
            return result
        ids = ids.to(args[0].device).reshape(*args[0].shape[:-1], -1)
        return torch.return_types.topk((args[0].gather(-1, ids), ids))


class ForceChoice(TopKHook):
    def __init__(self, choosing: ExpertChoice) -> None:
        super().__init__()
        self._choosing = choosing

    def choose(self, scores: Tensor, best: Tensor) -> Tensor | None:
        choosing, shape = self._choosing, scores.shape
        width, k = shape[-1], best.shape[-1]
        scores, forced = scores.reshape(-1, width), choosing.forced
        is_one_group = len(scores) > 1 and shape[1:] == (1, width)
        if is_one_group or (forced is not None and len(scores) != len(forced)):
            return None  # a top-k inside each group
        if width == choosing.experts:
            choosing.scores, choosing.chosen = scores, best.reshape(-1, k).cpu().numpy()
        if forced is None or choosing.experts % width:
            return None
        ids = torch.tensor(forced, device=scores.device).clamp(0, choosing.experts - 1)
        if width == choosing.experts:
            is_valid = (ids.cpu().numpy() == forced).all(1) & (np.diff(np.sort(forced)) != 0).all(1)
            is_valid &= choosing.any_k or ids.shape[1] == k
            choosing.trails.append(np.where(is_valid, _trail(scores, ids, choosing.leads), np.inf))
        else:  # groups: take those that hold the forced experts, and the best of the rest
            needed = torch.zeros_like(scores).scatter(1, ids // (choosing.experts // width), 1) > 0
            ids = scores.masked_fill(needed, torch.inf).topk(k).indices
            choosing.trails.append(_trail(scores, ids) / 2)  # it may add up two experts' noise
            # The candidate may have opened another group than one that holds no forced expert.
            closed = scores.double().scatter(1, ids, -torch.inf).amax(1, keepdim=True)
            choosing.leads = ((scores.double() - closed) / 2).masked_fill(needed, torch.inf)
        return ids


def _trail(scores: Tensor, ids: Tensor, leads: Tensor | None = None) -> Array:
    last = scores.double().gather(1, ids).amin(1, keepdim=True)
    ahead = scores.double().scatter(1, ids, -torch.inf) - last
    if leads is not None:
        ahead = ahead.minimum(leads.repeat_interleave(scores.shape[1] // leads.shape[1], 1))
    trail = ahead.amax(1)
    margin: Array = trail.nan_to_num(torch.inf, torch.inf).clamp(min=0).cpu().numpy()
    return margin


def distances(targets: Tensor, width: int) -> Tensor:
    """Return [tokens, width]: how far after each token's target a place comes, going round."""
    return (torch.arange(width, device=targets.device) - targets[:, None]) % width


def steered_top_k(scores: Tensor, k: int, targets: Tensor, experts: int) -> tuple[Tensor, Tensor]:
    """Take each token's target and the experts after it, or their groups, in place of the best.

    Beside the best, a target would get too small a weight to show. Closed groups stay closed.
    """
    width = scores.shape[-1]
    order = distances(targets.to(scores.device) // (experts // width), width).reshape(scores.shape)
    is_closed = (scores == 0) | (scores < _MASKED)
    ids = (order + width * is_closed).argsort(-1)[..., :k]
    return scores.gather(-1, ids), ids


class _Steer(TopKHook):
    def __init__(self, targets: Sequence[int], experts: int) -> None:
        super().__init__()
        self._targets, self._experts = torch.tensor(targets), experts

    def choose(self, scores: Tensor, best: Tensor) -> Tensor | None:
        if scores.shape[:-1].numel() != len(self._targets) or self._experts % scores.shape[-1]:
            return None  # a top-k inside each group
        return steered_top_k(scores, best.shape[-1], self._targets, self._experts)[1]


def steered(
    mixtures: Mapping[str, nn.Module], targets: Sequence[int], experts: int
) -> AbstractContextManager[None]:
    """Send each token to the experts from its target on."""
    return while_running(mixtures, {name: _Steer(targets, experts) for name in mixtures})


def routed(
    modules: Mapping[str, nn.Module], choosings: Mapping[str, ExpertChoice]
) -> AbstractContextManager[None]:
    """Intercept the routing of those modules, while each runs."""
    return while_running(modules, {name: ForceChoice(own) for name, own in choosings.items()})
