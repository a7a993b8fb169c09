"""Mistakes in quantised weights, each as the values that the kernel would then multiply by."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from maxparity.compare.match.sketch import Sketch
from maxparity.diagnose.catalogue.mistake import WeightDifference
from maxparity.diagnose.weights.audit import Audit, BoundWeight
from maxparity.records.plan import Quantisation
from maxparity.records.sites import FUSED
from maxparity.reference.noise.quantised import rounded, scales, to_float8


def accounts(audit: Audit, item: BoundWeight, _: Sketch) -> Iterator[WeightDifference]:
    name, scheme, weight = item.name, audit.quantisation, audit.weights[item.name].bfloat16()
    if weight.ndim != 2:
        return
    if weight.shape[1] % 2 == 0:
        does = "binds {names} with neighbouring columns exchanged, as when nibbles are"
        swap = torch.arange(weight.shape[1]) ^ 1
        fix = "Unpack the low and the high nibble in the checkpoint's order."
        yield WeightDifference(
            name, "nibble_order", does, lambda: audit.expected(name)[:, swap], fix
        )
    if scheme is None or scheme.weights == "none":
        return
    if name not in audit.quantised:
        does = "quantises {names}, which the scheme leaves out"
        rebuild = partial(rounded, weight, scheme.weights, scheme.block, True)
        fix = "Keep that layer in 16 bits."
        yield WeightDifference(name, "excluded_layer_quantised", does, rebuild, fix)
        return
    yield from _wrong_scales(audit, name, weight, scheme)
    for clip in (240.0, 224.0):  # the ranges of the other e4m3 formats
        yield WeightDifference(
            name,
            "quantisation_saturated",
            f"saturates {{names}} at {clip:g}",
            partial(_dequantise, weight, scheme, partial(_saturated, clip)),
            "Quantise to e4m3fn, whose largest value is 448.",
        )


def _dequantise(
    weight: Tensor, scheme: Quantisation, combine: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    scale = scales(weight, scheme.weights, scheme.block, square=True)
    return combine(to_float8(weight / scale), scale)


def _wrong_scales(
    audit: Audit, name: str, weight: Tensor, scheme: Quantisation
) -> Iterator[WeightDifference]:
    def account(
        cause: str, does: str, fix: str, combine: Callable[..., Tensor]
    ) -> WeightDifference:
        return WeightDifference(
            name, cause, does, partial(_dequantise, weight, scheme, combine), fix
        )

    fix = "Multiply by the stored scale, even where it is called weight_scale_inv."
    yield account("scale_inverted", "divides {names} by its scale", fix, torch.div)
    yield account("scale_dropped", "does not scale {names}", fix, lambda codes, _: codes)
    if len(weight) == weight.shape[1] and scheme.weights != "tensor":
        does, fix = "applies the scales of {names} along the other axis", "Transpose the scales."
        yield account("scale_axis", does, fix, lambda codes, scale: codes * scale.T)
    for size in (32, 64, 128, 256) if scheme.weights == "block" else ():
        does = f"reads the scales of {{names}} in blocks of {size}"
        fix = f"Use blocks of {scheme.block}."
        yield account("scale_block", does, fix, partial(_reblocked, scheme.block, size))
    sublayer, module, leaf = ["", *name.rsplit(".", 2)][-3:]
    parts = next((parts for parts in FUSED.values() if module in parts), ())
    for other in (f"{sublayer}.{part}.{leaf}" for part in parts if part != module):
        if scheme.weights == "tensor" and other in audit.weights:
            scale = scales(audit.weights[other].bfloat16(), "tensor", 0, square=True)
            does = f"applies the scale of {other.split('.')[-2]} to {{names}}"
            fix = "Keep a scale for each fused projection, or requantise all to one."
            yield account("scale_shared", does, fix, lambda codes, _, s=scale: codes * s)


def _saturated(clip: float, codes: Tensor, scale: Tensor) -> Tensor:
    return codes.clamp(-clip, clip) * scale


def _reblocked(block: int, size: int, codes: Tensor, scale: Tensor) -> Tensor:
    table = scale[::block, ::block]
    rows, columns = (
        (torch.arange(count) // size).clamp(max=most - 1)
        for count, most in zip(codes.shape, table.shape, strict=True)
    )
    return codes * table[rows][:, columns]
