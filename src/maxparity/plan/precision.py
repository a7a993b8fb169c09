"""From the encoding and the checkpoint to the arithmetic that the noise floor is measured in."""

from collections.abc import Mapping
from typing import Any, cast

from maxparity.errors import InputError, did_you_mean
from maxparity.miniature.shrinking import unquantised_modules
from maxparity.records.base import Arithmetic, Backend
from maxparity.records.plan import Candidate, Granularity, ModelFiles, Quantisation

PLAIN = ("float32", "bfloat16", "float16")
FLOAT8 = "float8_e4m3fn"
GGUF = ("q4_0", "q4_k", "q6_k")
ON_A_CPU = ("float32", *GGUF)
FLOAT4 = "float4_e2m1fnx2"
ENCODINGS = (*PLAIN, FLOAT8, *GGUF, "gptq", FLOAT4)
_WEIGHTS_ONLY = {"gptq": "gptq", "mxfp4": FLOAT4}  # by the method, its encoding
_STRATEGIES: dict[object, Granularity] = {
    None: "none",
    "tensor": "tensor",
    "channel": "row",
    "token": "row",
    "block": "block",
    "group": "block",
}


def refuse_encoding(key: str, encoding: str, backend: Backend, devices: str) -> None:
    known = ENCODINGS if backend == "max" else (*PLAIN, FLOAT8)
    if encoding not in known:
        hint = did_you_mean(encoding, known)
        raise InputError(f"{key}: {backend} has no '{encoding}'. Use {', '.join(known)}.{hint}")
    if backend == "max" and devices == "cpu" and encoding not in ON_A_CPU:
        raise InputError(
            f"{key}: MAX runs {encoding} on a GPU only, and devices is 'cpu'. Set "
            f"encoding=float32 or devices=gpu; or, for {encoding} on a CPU, "
            "candidate_backend=torch."
        )


def default_encoding(model: ModelFiles, backend: Backend, devices: str) -> str:
    """MAX goes by the weights and not by the config, and on a GPU it narrows float32."""
    if declared := model.quantization_config:
        if scheme := checkpoint_scheme(declared):
            return FLOAT8 if scheme.format == "fp8" else FLOAT4
        return _WEIGHTS_ONLY.get(declared.get("quant_method", ""), "bfloat16")
    if devices == "cpu" or backend == "torch":
        return "float32" if devices == "cpu" else model.own_dtype
    return "float16" if model.stored_dtype == "float16" else "bfloat16"


def precision_of(
    encoding: str,
    model: ModelFiles,
    given: Quantisation | None,
    max_args: Mapping[str, Any],
    may_use_tf32: bool,
) -> dict[str, Any]:
    """Return a candidate's `arithmetic`, `quantisation` and `unemulated`."""
    declared = model.quantization_config
    scheme = given or (declared and checkpoint_scheme(declared)) or None
    method = str((declared or {}).get("quant_method", "the checkpoint's scheme"))
    if method == "gguf":  # its kernels round their input to 8 bits, which float32's rule forbids
        block = 32 if encoding == "q4_0" else 256
        scheme = Quantisation(weights="none", activations="block", block=block, format="int8")
        return {"arithmetic": "tf32", "quantisation": scheme, "unemulated": None}
    unemulated = None if declared or encoding in (*PLAIN, FLOAT8) else encoding
    if declared and not scheme and method not in _WEIGHTS_ONLY:
        unemulated = method
    scheme = scheme or (Quantisation() if encoding == FLOAT8 else None)
    cache = max_args.get("kv_cache_format")
    if cache == FLOAT8:
        scheme = scheme or Quantisation(weights="none", activations="none")
        scheme = scheme.model_copy(update={"kv_cache": True})
    elif cache not in (None, encoding, "float32") and (cache != "bfloat16" or encoding in PLAIN):
        unemulated = unemulated or f"a {cache} KV cache"
    plain = encoding if encoding in PLAIN else "float32" if encoding in GGUF else "bfloat16"
    if scheme and plain == "float32":
        raise InputError("fp8 is emulated beside 16-bit values only. Set encoding=float8_e4m3fn.")
    arithmetic = cast(Arithmetic, "tf32" if plain == "float32" and may_use_tf32 else plain)
    return {"arithmetic": arithmetic, "quantisation": scheme, "unemulated": unemulated}


def bound_checkpoint(candidate: Candidate, reference: ModelFiles) -> ModelFiles | None:
    """Return the candidate's checkpoint if it is quantised, and the reference has another."""
    is_quantised = candidate.quantisation and candidate.model.quantization_config
    is_other = candidate.model.files != reference.files
    return candidate.model if candidate.backend == "max" and is_quantised and is_other else None


def checkpoint_scheme(config: Mapping[str, Any]) -> Quantisation | None:
    """Read a `quantization_config`. Return None unless it is one scheme of fp8 or NVFP4."""
    ignore = unquantised_modules(config)
    method, groups = config.get("quant_method"), list((config.get("config_groups") or {}).values())
    algorithm = str(config.get("quant_algo") or config.get("format")).lower()
    if algorithm.startswith("nvfp4"):
        return Quantisation(
            weights="none", activations="block", block=16, format="nvfp4", ignore=ignore
        )
    if algorithm == "fp8":
        return Quantisation(weights="tensor", activations="tensor", ignore=ignore)
    if method == "fbgemm_fp8":
        return Quantisation(ignore=ignore)
    if method == "fp8":
        block = config.get("weight_block_size")
        how: Granularity = "block" if block else "tensor"
        return Quantisation(weights=how, activations=how, block=(block or [128])[0], ignore=ignore)
    if method != "compressed-tensors" or len(groups) != 1:
        return None
    weights, inputs = groups[0].get("weights") or {}, groups[0].get("input_activations") or {}
    kinds = {(part.get("type"), part.get("num_bits")) for part in (weights, inputs) if part}
    if kinds != {("float", 8)} or weights.get("strategy") == "group":
        return None
    if not all(part.get("strategy") in _STRATEGIES for part in (weights, inputs)):
        return None
    return Quantisation(
        weights=_STRATEGIES[weights.get("strategy")],
        activations=_STRATEGIES[inputs.get("strategy")],
        block=(weights.get("block_structure") or [128])[0],
        kv_cache=bool(config.get("kv_cache_scheme")),
        ignore=ignore,
    )
