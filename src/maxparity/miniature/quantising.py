"""Quantises seeded tensors, in the layout of that format's files."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from fnmatch import fnmatch
from typing import Any

import torch

from maxparity.miniature.headers import pattern_of
from maxparity.miniature.shrinking import format_of, unquantised_modules

Tensors = dict[str, Any]  # by what each name ends in
Scheme = Mapping[str, Any]

LARGEST_INPUT = 24.0  # a static scale leaves this much room for an activation
_FLOAT4 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_LINEAR = re.compile(r"(.*\.\d+\..*)(?<!\.gate)(?<!\.router)(?<!weights_proj)\.weight")
# A quantiser gives these one NVFP4 scale for the whole tensor, since kernels run them as one.
_FUSED = re.compile(
    r"\.(?:([qkv]_proj|q_a_proj|kv_a_proj_with_mqa)|gate_proj|up_proj|w[13])\.weight$"
)
_STACKED = re.compile(r".*\.experts\.(gate_up|down)_proj")


def _float8(weight: Any, block: tuple[int, int]) -> tuple[Any, Any]:
    pool = torch.nn.functional.max_pool2d
    scales = pool(weight.abs()[None], block, ceil_mode=True)[0] / 448
    spread = scales.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    values = weight / spread[: len(weight), : weight.shape[1]]
    return values.clamp(-448, 448).to(torch.float8_e4m3fn), scales


def _float4(blocks: Any) -> Any:
    sizes = blocks.new_tensor(_FLOAT4)
    nearest = torch.bucketize(blocks.abs().contiguous(), (sizes[1:] + sizes[:-1]) / 2)
    codes = nearest + 8 * (blocks < 0)
    return (codes[..., 0::2] + 16 * codes[..., 1::2]).byte()


def _fp8(weight: Any, scheme: Scheme, _largest: float) -> Tensors:
    if block := scheme.get("weight_block_size"):
        return dict(zip(("weight", "weight_scale_inv"), _float8(weight, block), strict=True))
    group: Scheme = next(iter((scheme.get("config_groups") or {}).values()), {})
    by_row = scheme["quant_method"] == "fbgemm_fp8"
    by_row |= group.get("weights", {}).get("strategy") == "channel"
    values, scales = _float8(weight, (1 if by_row else len(weight), weight.shape[1]))
    found = {"weight": values, "weight_scale": scales if by_row else scales.reshape(())}
    is_static = scheme.get("activation_scheme") == "static" or scheme.get("quant_algo") == "FP8"
    if is_static or (group.get("input_activations") or {}).get("dynamic") is False:
        found["input_scale"] = weight.new_tensor(LARGEST_INPUT / 448)
    return found


def _nvfp4(weight: Any, scheme: Scheme, largest: float) -> Tensors:
    blocks, whole = weight.unflatten(-1, (-1, 16)), weight.new_tensor(largest / (6 * 448))
    scales = (blocks.abs().amax(-1) / 6 / whole).clamp(max=448).to(torch.float8_e4m3fn)
    packed = _float4(blocks / (scales.float() * whole)[..., None]).flatten(-2)
    inputs = weight.new_tensor(LARGEST_INPUT / (6 * 448))
    if scheme["quant_method"] == "compressed-tensors":
        inverses = {"weight_global_scale": 1 / whole[None], "input_global_scale": 1 / inputs[None]}
        return {"weight_packed": packed, "weight_scale": scales} | inverses
    return {
        "weight": packed,
        "weight_scale": scales,
        "weight_scale_2": whole,
        "input_scale": inputs,
    }


def _mxfp4(stacked: Any) -> Tensors:
    blocks = stacked.mT.unflatten(-1, (-1, 32))
    powers = (blocks.abs().amax(-1) / 6).log2().ceil().clamp(-127, 127)
    return {"blocks": _float4(blocks / powers.exp2()[..., None]), "scales": (powers + 127).byte()}


def _gptq(weight: Any, scheme: Scheme, _largest: float) -> Tensors:
    """Four symmetric bits. With `desc_act`, the inputs join their groups in a shuffled order."""
    size = scheme["group_size"]
    torch.manual_seed(0)  # projections of one input have one order
    inputs = weight.shape[1]
    order = torch.randperm(inputs) if scheme.get("desc_act") else torch.arange(inputs)
    groups = order.argsort() // size
    scales = (weight.T[order].unflatten(0, (-1, size)).abs().amax(1) / 7).half()
    codes = (weight.T / scales[groups]).round().clamp(-8, 7).long() + 8
    words = (codes.unflatten(0, (-1, 8)) << torch.arange(0, 32, 4)[:, None]).sum(1).int()
    zeros = torch.full((len(scales), len(weight) // 8), 0x77777777, dtype=torch.int32)
    return {"qweight": words, "scales": scales, "qzeros": zeros, "g_idx": groups.int()}


_OF_A_MATRIX = {"fp8": _fp8, "nvfp4": _nvfp4, "gptq": _gptq}  # MXFP4 takes stacked experts


def _is_left_out(module: str, scheme: Scheme) -> bool:
    return any(
        re.match(rule[3:], module) if rule[:3] == "re:" else fnmatch(f".{module}.", f"*.{rule}.*")
        for rule in unquantised_modules(scheme)
    )


def _unstacked(name: str, tensor: Any) -> Tensors:
    """Experts that are saved as [experts, inputs, outputs] are quantised one by one."""
    holder, _, leaf = name.rpartition(".")
    parts = leaf.removesuffix("_proj").split("_")
    return {
        f"{holder}.{expert}.{part}_proj.weight": weight
        for expert, fused in enumerate(tensor.mT)
        for part, weight in zip(parts, fused.chunk(len(parts)), strict=True)
    }


def _fused_as(name: str) -> str:
    return _FUSED.sub(lambda found: ".qkv" if found[1] else ".gate_up", name)


def _quantised(name: str, tensor: Any, scheme: Scheme, largest: float) -> Tensors:
    """`largest` is the size of the largest value in this tensor and those fused with it."""
    if (quantise := _OF_A_MATRIX.get(format_of(scheme) or "")) is None:
        parts = _mxfp4(tensor.float()) if _STACKED.fullmatch(name) else {}
        return {f"{name}_{end}": part for end, part in parts.items()} or {name: tensor}
    if _STACKED.fullmatch(name):
        matrices = _unstacked(name, tensor).items()
        return {n: x for pair in matrices for n, x in _quantised(*pair, scheme, largest).items()}
    found = _LINEAR.fullmatch(name)
    if not found or tensor.ndim != 2 or re.search("vis(ion|ual)", name):
        return {name: tensor}
    parts = {} if _is_left_out(found[1], scheme) else quantise(tensor.float(), scheme, largest)
    return {f"{found[1]}.{end}": part for end, part in parts.items()} or {name: tensor}


def quantised(tensors: Tensors, scheme: Scheme, plain: Collection[str] = ()) -> Tensors:
    """`plain` holds the patterns of names that the real checkpoint leaves as they are."""
    found: Tensors = {}
    largest: dict[str, float] = defaultdict(float)
    for name, tensor in tensors.items():
        if tensor.ndim > 1 and not tensor.is_meta:
            largest[_fused_as(name)] = max(largest[_fused_as(name)], float(tensor.abs().max()))
    for name, tensor in tensors.items():
        if pattern_of(name) in plain:
            found[name] = tensor
        else:
            found |= _quantised(name, tensor, scheme, largest[_fused_as(name)])
    return {name: tensor.contiguous() for name, tensor in found.items()}
