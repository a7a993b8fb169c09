"""Mistakes in quantised weights, each as the values that the kernel would then multiply by."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from maxparity.compare.fused import FUSED
from maxparity.diagnose.weights_audit import Audit
from maxparity.records.plan import Granularity, Quantisation
from maxparity.reference.quantised import rounded, scales, to_float8

Account = tuple[str, str, str, Callable[[], Tensor]]  # cause, what is done, the fix, the rebuild
_GRAINS: dict[Granularity, str] = {"tensor": "the tensor", "row": "each row", "block": "each block"}


def accounts(audit: Audit, name: str) -> Iterator[Account]:
    scheme, weight = audit.quantisation, audit.weights[name].bfloat16()
    if weight.ndim != 2:
        return
    if weight.shape[1] % 2 == 0:
        does = "binds {names} with neighbouring columns exchanged, as when nibbles are"
        swap = torch.arange(weight.shape[1]) ^ 1
        fix = "Unpack the low and the high nibble in the checkpoint's order."
        yield "nibble_order", does, fix, lambda: audit.expected(name)[:, swap]
    if scheme is None or scheme.weights == "none":
        return
    if name not in audit.quantised:
        does = "quantises {names}, which the scheme leaves out"
        rebuild = partial(rounded, weight, scheme.weights, scheme.block, True)
        yield "excluded_layer_quantised", does, "Keep that layer in 16 bits.", rebuild
        return
    yield from _wrong_scales(audit, name, weight, scheme)
    for clip in (240.0, 224.0):  # the ranges of the other e4m3 formats
        yield (
            "quantisation_saturated",
            f"saturates {{names}} at {clip:g}",
            "Quantise to e4m3fn, whose largest value is 448.",
            partial(_dequantise, weight, scheme, partial(_saturated, clip)),
        )


def _dequantise(
    weight: Tensor, scheme: Quantisation, combine: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    scale = scales(weight, scheme.weights, scheme.block, square=True)
    return combine(to_float8(weight / scale), scale)


def _wrong_scales(
    audit: Audit, name: str, weight: Tensor, scheme: Quantisation
) -> Iterator[Account]:
    using = partial(partial, _dequantise, weight, scheme)
    fix = "Multiply by the stored scale, even where it is called weight_scale_inv."
    yield "scale_inverted", "divides {names} by its scale", fix, using(torch.div)
    yield "scale_dropped", "does not scale {names}", fix, using(lambda codes, _: codes)
    if len(weight) == weight.shape[1] and scheme.weights != "tensor":
        does, fix = "applies the scales of {names} along the other axis", "Transpose the scales."
        yield "scale_axis", does, fix, using(lambda codes, scale: codes * scale.T)
    for size in (32, 64, 128, 256) if scheme.weights == "block" else ():
        does = f"reads the scales of {{names}} in blocks of {size}"
        fix = f"Use blocks of {scheme.block}."
        yield "scale_block", does, fix, using(partial(_reblocked, scheme.block, size))
    sublayer, module, leaf = ["", *name.rsplit(".", 2)][-3:]
    parts = next((parts for parts in FUSED.values() if module in parts), ())
    for other in (f"{sublayer}.{part}.{leaf}" for part in parts if part != module):
        if scheme.weights == "tensor" and other in audit.weights:
            scale = scales(audit.weights[other].bfloat16(), "tensor", 0, square=True)
            does = f"applies the scale of {other.split('.')[-2]} to {{names}}"
            fix = "Keep a scale for each fused projection, or requantise all to one."
            yield "scale_shared", does, fix, using(lambda codes, _, s=scale: codes * s)


def _saturated(clip: float, codes: Tensor, scale: Tensor) -> Tensor:
    return codes.clamp(-clip, clip) * scale


def _reblocked(block: int, size: int, codes: Tensor, scale: Tensor) -> Tensor:
    table = scale[::block, ::block]
    rows, columns = (
        (torch.arange(count) // size).clamp(max=most - 1)
        for count, most in zip(codes.shape, table.shape, strict=True)
    )
    return codes * table[rows][:, columns]
