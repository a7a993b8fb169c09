"""The quantised twins of a seeded checkpoint."""

import json
import shutil

from safetensors.torch import load_file, save_file

from maxparity.miniature import quantising

_FLOAT8 = {"num_bits": 8, "type": "float", "symmetric": True}
_GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True}
_NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
_FLOAT8_ROWS = {
    "quant_method": "compressed-tensors",
    "format": "float-quantized",
    "ignore": ["lm_head"],
    "config_groups": {
        "group_0": {
            "targets": ["Linear"],
            "weights": _FLOAT8 | {"strategy": "channel", "dynamic": False},
            "input_activations": _FLOAT8 | {"strategy": "token", "dynamic": True},
        }
    },
}
SCHEMES = {
    "fp8": {"quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3"}
    | {"weight_block_size": [128, 128]},
    "fp8_static": {"quant_method": "fp8", "activation_scheme": "static"},
    "fp8_rows": _FLOAT8_ROWS,
    "fp8_rows_mlp": _FLOAT8_ROWS | {"ignore": ["lm_head", "re:.*self_attn"]},
    "nvfp4": _NVFP4 | {"ignore": ["lm_head"]},
    "nvfp4_latent": _NVFP4 | {"ignore": ["lm_head", "*self_attn.q_*", "*self_attn.kv_*"]},
    "nvfp4_mlp": _NVFP4 | {"ignore": ["lm_head", "*self_attn*"]},
    "mxfp4": {"quant_method": "mxfp4"},
    "gptq": _GPTQ | {"desc_act": False},
    "gptq_ordered": _GPTQ | {"desc_act": True},
}


def quantised(plain, folder, scheme):
    if not folder.exists():
        draft = shutil.copytree(plain, folder.with_suffix(".draft"), dirs_exist_ok=True)
        config = json.loads((draft / "config.json").read_text())
        config["quantization_config"] = SCHEMES[scheme]
        config["dtype"] = "float16" if "gptq" in scheme else config["dtype"]
        (draft / "config.json").write_text(json.dumps(config, indent=1))
        tensors = quantising.quantised(load_file(plain / "model.safetensors"), SCHEMES[scheme])
        if "gptq" in scheme:  # MAX's adapter reads every tensor into NumPy
            tensors = {k: x.half() if x.is_floating_point() else x for k, x in tensors.items()}
        save_file(tensors, draft / "model.safetensors", {"format": "pt"})
        draft.rename(folder)
    return folder
