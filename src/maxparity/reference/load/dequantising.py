"""Reads a quantised checkpoint into float32. transformers itself would need a GPU's kernels."""

from collections.abc import Callable, Mapping
from typing import Any

import ml_dtypes
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping

from maxparity.compare.measure import float8
from maxparity.records.plan import ModelFiles

Stored = dict[str, Tensor]
_SCALES = ("_scale", "_global_scale")  # those that are left over are for activations and the cache


def dequantised(files: ModelFiles, empty_model: Any) -> Stored:
    """Raise ValueError for a format that has no reader here."""
    scheme = files.quantization_config or {}
    if scheme.get("quant_method") == "gguf":
        return _from_gguf(str(files.path / scheme["file"]), empty_model)
    stored: Stored = {}
    for name in (name for name in files.files if name.endswith(".safetensors")):
        stored |= load_file(files.path / name)
    found: Stored = {}
    for name in list(stored):
        for read in _READERS:
            found |= read(name, stored, scheme) if name in stored else {}
    unread = [name for name, tensor in stored.items() if tensor.itemsize == 1]
    if unread or not found:
        raise ValueError(
            f"It is quantised by {scheme.get('quant_method')}, and not as fp8, MXFP4, NVFP4 or "
            "GPTQ. Set 'reference' to the original model"
        )
    found |= {name: tensor for name, tensor in stored.items() if not name.endswith(_SCALES)}
    rules = get_model_conversion_mapping(empty_model)
    is_converted = any("experts.*" in str(rule.source_patterns) for rule in rules)
    is_stacked = any(name.endswith("experts.down_proj") for name in empty_model.state_dict())
    return _with_stacked_experts(found) if is_stacked and not is_converted else found


def _with_stacked_experts(found: Stored) -> Stored:
    """A quantiser takes apart the experts that a checkpoint holds as [experts, inputs, outputs]."""
    for first in [name for name in found if name.endswith(".experts.0.down_proj.weight")]:
        holder = first.removesuffix(".0.down_proj.weight")
        count = sum(name.startswith(f"{holder}.") and "down_proj.weight" in name for name in found)
        for parts in (("gate", "up"), ("down",)):
            experts = [
                torch.cat([found.pop(f"{holder}.{expert}.{part}_proj.weight") for part in parts]).T
                for expert in range(count)
            ]
            found[f"{holder}.{'_'.join(parts)}_proj"] = torch.stack(experts)
    return found


def _from_gguf(path: str, empty_model: Any) -> Stored:
    from transformers.modeling_gguf_pytorch_utils import load_gguf_checkpoint  # noqa: PLC0415

    return dict(load_gguf_checkpoint(path, True, empty_model)["tensors"])


def _float4(packed: Tensor) -> Tensor:
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(-2).numpy()
    return torch.from_numpy(codes.view(ml_dtypes.float4_e2m1fn).astype(np.float32))


def _fp8(name: str, stored: Stored, _: Mapping[str, Any]) -> Stored:
    scales = [name + suffix for suffix in float8.SCALE_SUFFIXES if name + suffix in stored]
    if stored[name].dtype != torch.float8_e4m3fn or name.endswith("_scale"):
        return {}
    values = stored.pop(name).float().numpy()
    for scale in map(stored.pop, scales):
        is_power = scale.dtype == torch.uint8
        scale = scale.view(torch.float8_e8m0fnu) if is_power else scale
        values = float8.scaled(values, scale.float().numpy())
    return {name: torch.from_numpy(values)}


def _mxfp4(name: str, stored: Stored, _: Mapping[str, Any]) -> Stored:
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors  # noqa: PLC0415

    if (stem := name.removesuffix("_blocks")) == name:
        return {}
    parts = stored.pop(name), stored.pop(f"{stem}_scales")
    return {stem: convert_moe_packed_tensors(*parts, dtype=torch.float32)}


def _nvfp4(name: str, stored: Stored, _: Mapping[str, Any]) -> Stored:
    """modelopt multiplies by a scale for the whole tensor, and compressed-tensors divides."""
    weight = name.removesuffix("_packed")
    if f"{weight}_scale_2" in stored:
        whole = stored.pop(f"{weight}_scale_2").float()
    elif f"{weight}_global_scale" in stored:
        whole = 1 / stored.pop(f"{weight}_global_scale").float()
    else:
        return {}
    scales = stored.pop(f"{weight}_scale").float() * whole
    return {weight: _float4(stored.pop(name)) * scales.repeat_interleave(16, -1)}


def _gptq(name: str, stored: Stored, scheme: Mapping[str, Any]) -> Stored:
    """Codes fill an int32 from its low bits. The first format stores each zero point less one."""
    module, _, leaf = name.rpartition(".")
    if leaf != "qweight" or scheme.get("quant_method") != "gptq" or 32 % scheme["bits"]:
        return {}
    words, zeros, scales = (stored.pop(f"{module}.{end}") for end in (leaf, "qzeros", "scales"))
    shifts, mask = torch.arange(0, 32, scheme["bits"]), 2 ** scheme["bits"] - 1
    codes = (words[:, None] >> shifts[:, None] & mask).flatten(0, 1)
    zeros = (zeros[..., None] >> shifts & mask).flatten(1)
    zeros += scheme.get("checkpoint_format") != "gptq_v2"
    groups = stored.pop(f"{module}.g_idx", torch.arange(len(codes)) * len(scales) // len(codes))
    return {f"{module}.weight": ((codes - zeros[groups]) * scales[groups].float()).T.contiguous()}


_READERS: list[Callable[[str, Stored, Mapping[str, Any]], Stored]] = [_fp8, _mxfp4, _nvfp4, _gptq]
