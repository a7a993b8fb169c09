"""Emulates quantised weights, activations and KV cache, whenever a model runs below float32."""

import re
from collections.abc import Callable
from fnmatch import fnmatch
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from maxparity.records.plan import Granularity, Quantisation
from maxparity.reference.noise.arithmetic import is_narrow

LARGEST = 448.0
_FLOAT8_ROUNDING, _FOUR_BIT_ROUNDING = 0.07, 0.25  # the most that a row of weights moves
_NEVER = ("lm_head", "embed_out", "gate", "router", "shared_expert_gate")


def scales(x: Tensor, how: Granularity, block: int, square: bool) -> Tensor:
    """Return the scale of each value. A weight's blocks are `square`; a token's are one row."""
    sizes = x.float().abs()
    if how == "block":
        shape = (block if square else 1, block)
        pooled = functional.max_pool2d(sizes.reshape(1, -1, x.shape[-1]), shape, ceil_mode=True)
        spread = pooled.repeat_interleave(shape[0], 1).repeat_interleave(block, 2)
        sizes = spread[0, : x.numel() // x.shape[-1], : x.shape[-1]].reshape(x.shape)
    else:
        sizes = sizes.amax(-1, keepdim=True) if how == "row" else sizes.max()
    return sizes.clamp(min=1e-12) / LARGEST


def to_float8(x: Tensor) -> Tensor:
    return x.float().clamp(-LARGEST, LARGEST).to(torch.float8_e4m3fn).float()


def rounded(x: Tensor, how: Granularity, block: int, square: bool = False) -> Tensor:
    if how == "none":
        return x
    if square and x.ndim == 3:  # one matrix an expert
        return torch.stack([rounded(part, how, block, square) for part in x])
    scale = scales(x, how, block, square)
    return (to_float8(x / scale) * scale).to(x.dtype)


def _activations(x: Tensor, scheme: Quantisation) -> Tensor:
    if scheme.format == "fp8" or scheme.activations == "none":
        return rounded(x, scheme.activations, scheme.block)
    largest = scales(x, scheme.activations, scheme.block, square=False) * LARGEST
    if scheme.format == "int8":
        return ((x / largest * 127).round() * largest / 127).to(x.dtype)
    unit = largest.max() / 6 / LARGEST  # NVFP4's scales are themselves in fp8
    scale = to_float8(largest / 6 / unit).clamp(min=2**-9) * unit
    values = (x / scale).clamp(-6, 6)
    step = (values.abs().clamp(min=1).log2().floor() - 1).exp2()
    return ((values / step).round() * step * scale).to(x.dtype)


class _Linears(TorchFunctionMode):
    def __init__(self, scheme: Quantisation) -> None:
        super().__init__()
        self._scheme = scheme

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (functional.linear, torch.bmm, Tensor.matmul, Tensor.__matmul__):
            (x, weight, *bias), scheme = args, self._scheme
            if func is functional.linear:
                weight = rounded(weight, scheme.weights, scheme.block, square=True)
            args = (_activations(x, scheme), weight, *bias)
        return func(*args, **(kwargs or {}))


@cache
def _quantising(kind: type) -> type:
    def forward(module: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        plain = kind.forward  # type: ignore[attr-defined]
        if not (is_narrow(x) or module.always_quantised):
            return plain(module, x, *args, **kwargs)
        with _Linears(module.quantisation):
            return plain(module, x, *args, **kwargs)

    return type(kind.__name__, (kind,), {"forward": forward, "always_quantised": False})


def quantise_module(module: Any, scheme: Quantisation) -> None:
    if not hasattr(module, "quantisation"):
        module.__class__ = _quantising(module.__class__)
    module.quantisation = scheme


def quantised_modules(model: nn.Module, scheme: Quantisation) -> dict[str, nn.Module]:
    def is_ignored(name: str) -> bool:
        never = () if scheme.format == "int8" else _NEVER  # GGUF packs the head too
        return name.rpartition(".")[2] in never or any(
            re.match(rule[3:], name)
            if rule.startswith("re:")
            else fnmatch(f".{name}.", f"*.{rule}.*")
            for rule in scheme.ignore
        )

    return {
        name: module
        for name, module in model.named_modules()
        if (isinstance(module, nn.Linear) or name.endswith(".experts")) and not is_ignored(name)
        if next(module.parameters(recurse=False), None) is not None
    }


def take_as_bound(model: nn.Module, quantised: nn.Module, scheme: Quantisation) -> None:
    """Give the model each row of its quantised twin that is its own but for rounding.

    Any other row stays, and so shows as a fault.
    """
    limit = _FLOAT8_ROUNDING if scheme.format == "fp8" else _FOUR_BIT_ROUNDING
    theirs = dict(quantised.named_parameters())
    for name, weight in model.named_parameters():
        if name not in theirs or theirs[name].shape != weight.shape or weight.ndim < 2:
            continue
        own, other = weight.data.float(), theirs[name].data.float()
        sizes = own.norm(dim=-1, keepdim=True)
        bias = ((other - own) * own).sum() / own.square().sum()  # rounding has next to none
        if bias.abs() <= limit / 10 and not torch.equal(own, other):
            is_near = (other - own).norm(dim=-1, keepdim=True) <= limit * sizes.clamp(
                sizes.median()
            )
            weight.data = torch.where(is_near, other, own)


def emulate(model: nn.Module, scheme: Quantisation) -> None:
    for module in quantised_modules(model, scheme).values():
        quantise_module(module, scheme)
    for module in model.modules() if scheme.kv_cache else ():
        if hasattr(module, "is_causal"):
            module.register_forward_pre_hook(_through_float8_cache, with_kwargs=True)


class _Float8Cache:
    """Stands before the model's cache, if it has one. The scale is 1, as in MAX by default."""

    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def update(self, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Any:
        if key.dtype.itemsize == 2:
            key, value = (to_float8(x).to(x.dtype) for x in (key, value))
        return (
            (key, value) if self._cache is None else self._cache.update(key, value, *args, **kwargs)
        )


def _through_float8_cache(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
    cache = kwargs.get("past_key_values")
    is_done = isinstance(cache, _Float8Cache)
    return args, kwargs if is_done else kwargs | {"past_key_values": _Float8Cache(cache)}
