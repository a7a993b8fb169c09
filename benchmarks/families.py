"""A seeded checkpoint for each family of MAX's text architectures that transformers has."""

import json
import re
from dataclasses import dataclass, field

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoTokenizer

from maxparity.plan.settings.config import DEFAULT_MODEL
from maxparity.reference.probe.probing import PLAIN_ENGLISH

SIZES = {
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 512,
    "initializer_range": 0.06,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
    "dtype": "bfloat16",
}
WINDOWS = {"sliding_window": 48, "layer_types": ["sliding_attention", "full_attention"]}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
YARN |= {"beta_fast": 32.0, "beta_slow": 1.0, "rope_theta": 150000.0}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
LOCAL_EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 2}
MULTIPLIERS = {"embedding_multiplier": 3.0, "residual_multiplier": 0.4}
MULTIPLIERS |= {"attention_multiplier": 0.1, "logits_scaling": 2.0}
GEMMA = WINDOWS | {"query_pre_attn_scalar": 64, "sliding_window_pattern": 2}
# The sizes keep within the limits of MAX's kernels for a GPU.
LATENT = {
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "q_lora_rank": 128,
    "n_routed_experts": 32,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 256,
    "n_group": 4,
    "topk_group": 2,
    "first_k_dense_replace": 1,
    "moe_layer_freq": 1,
    "num_nextn_predict_layers": 0,
    "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
}
GROUPED = LATENT | {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}
SPARSE = GROUPED | {"num_experts": 32, "index_n_heads": 32, "index_topk": 2048}
LLAMA4 = LOCAL_EXPERTS | {"num_experts_per_tok": 1, "intermediate_size_mlp": 256}
LLAMA4 |= {"no_rope_layer_interval": 2, "attention_chunk_size": 48, "floor_scale": 32}
NEMOTRON = {"mamba_num_heads": 8, "mamba_head_dim": 64, "n_groups": 2, "ssm_state_size": 16}
NEMOTRON |= {
    "chunk_size": 512,
    "moe_intermediate_size": 128,
    "moe_shared_expert_intermediate_size": 128,
}
DELTA = {"layer_types": ["linear_attention", "full_attention"], "full_attention_interval": 2}
DELTA |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
MROPE = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [16, 8, 8]}
TOWER = {"hidden_size": 64, "intermediate_size": 64}
SIGLIP = TOWER | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 64}
SIGLIP |= {"patch_size": 16}
PIXTRAL = SIGLIP | {"model_type": "pixtral", "head_dim": 32}
QWEN_TOWER = TOWER | {"depth": 1, "num_heads": 2, "out_hidden_size": 256}
# MAX's tokenizers look these up.
MARKERS = ["<think>", "</think>", "<|channel>", "<channel|>", "<tool_call>", "</tool_call>"]
MARKERS += ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]


@dataclass(frozen=True)
class Family:
    model_type: str
    text: dict = field(default_factory=dict)  # what its text config changes
    outer: dict | None = None  # the config around that, of a multimodal model
    stated: dict = field(default_factory=dict)  # keys of real checkpoints that transformers drops
    tokens: dict = field(default_factory=dict)  # special ones, by the name of their attribute
    processor: dict | None = None
    seed: int = 0

    def changed(self, **text):
        return Family(**vars(self) | {"text": self.text | text})


def _wrapped(model_type, text, vision, processor, tokens=(), **outer):
    outer |= {"vision_config": vision}
    return Family(model_type, text, outer, tokens=dict(tokens), processor=processor)


FAMILIES = {
    "llama": Family("llama"),
    "qwen2": Family("qwen2"),
    "qwen3": Family("qwen3"),
    "qwen3_moe": Family("qwen3_moe", EXPERTS | {"norm_topk_prob": True}),
    "gemma3": Family("gemma3_text", GEMMA),
    "mistral": Family("mistral", {"sliding_window": None}),
    "granite": Family("granite", MULTIPLIERS),
    "phi3": Family("phi3", {"original_max_position_embeddings": 512}),
    "olmo": Family("olmo"),
    "olmo2": Family("olmo2", {"rms_norm_eps": 1e-6}),
    "olmo3": Family("olmo3", WINDOWS | {"rope_parameters": YARN | {"factor": 1.0}}),
    "gpt_oss": Family(
        "gpt_oss", WINDOWS | LOCAL_EXPERTS | {"rope_parameters": YARN | {"truncate": True}}
    ),
    "lfm2": Family(
        "lfm2", {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}
    ),
    "mamba": Family(
        "mamba",
        {
            "dtype": "float32",
            "num_hidden_layers": 4,
            "hidden_size": 64,
            "intermediate_size": 128,
            "state_size": 8,
        },
    ),
    "deepseek_v2": Family(
        "deepseek_v2",
        LATENT
        | {
            "n_group": 1,
            "topk_group": 1,
            "aux_loss_alpha": 0.0,
            "seq_aux": True,
            "rope_parameters": LATENT["rope_parameters"] | {"factor": 1.0},
            "scoring_func": "softmax",
        },
    ),
    "deepseek_v3": Family("deepseek_v3", GROUPED),
    "deepseek_v32": Family("deepseek_v32", SPARSE),
    "glm_moe_dsa": Family(
        "glm_moe_dsa",
        SPARSE | {"n_group": 1, "topk_group": 1, "rope_parameters": {"rope_theta": 10000.0}},
    ),
    "hy_v3": Family("hy_v3", EXPERTS, stated={"first_k_dense_replace": 1, "route_norm": True}),
    "laguna": Family("laguna", EXPERTS | {"shared_expert_intermediate_size": 256}),
    "minimax_m2": Family("minimax_m2", LOCAL_EXPERTS | {"head_dim": 128}),
    "llama4": Family("llama4_text", LLAMA4),
    "nemotron_h": Family(
        "nemotron_h",
        NEMOTRON | {"layers_block_type": ["mamba", "attention", "moe"]},
        stated={"time_step_min": 1e-9},
    ),
    "qwen3_5": Family("qwen3_5_text", DELTA),
    "gemma3_multimodal": _wrapped(
        "gemma3",
        GEMMA,
        SIGLIP,
        {"processor_class": "Gemma3Processor", "image_processor_type": "Gemma3ImageProcessor"},
        {"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<image>"},
        mm_tokens_per_image=4,
    ),
    "gemma4": _wrapped(
        "gemma4",
        WINDOWS
        | {"global_head_dim": 128, "num_global_key_value_heads": 2, "attention_k_eq_v": True}
        | {"hidden_size_per_layer_input": 0, "final_logit_softcapping": 30.0, "pad_token_id": 0},
        TOWER | {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2},
        {"processor_class": "Gemma4Processor", "image_processor_type": "Gemma4ImageProcessor"},
        {"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<image>"},
    ),
    "llama4_multimodal": _wrapped(
        "llama4",
        LLAMA4,
        SIGLIP | {"vision_output_dim": 64, "projector_input_dim": 64, "projector_output_dim": 64},
        None,
    ),
    "mistral3": _wrapped(
        "mistral3",
        {"model_type": "mistral", "sliding_window": None},
        PIXTRAL,
        None,
        tie_word_embeddings=False,
    ),
    "pixtral": _wrapped(
        "llava",
        {"model_type": "mistral", "sliding_window": None},
        PIXTRAL,
        {"processor_class": "PixtralProcessor", "image_processor_type": "PixtralImageProcessor"},
        {"image_token": "[IMG]", "image_break_token": "[IMG_BREAK]"},
    ),
    "idefics3": _wrapped(
        "idefics3",
        {"model_type": "llama"},
        SIGLIP,
        {"processor_class": "Idefics3Processor", "image_processor_type": "Idefics3ImageProcessor"},
        {"image_token": "<image>"},
    ),
    "qwen2_5_vl": _wrapped(
        "qwen2_5_vl",
        {"rope_parameters": MROPE},
        QWEN_TOWER | {"fullatt_block_indexes": [0]},
        None,
        {"image_token": "<|image_pad|>", "vision_start_token": "<|vision_start|>"},
    ),
    "qwen3_vl": _wrapped(
        "qwen3_vl",
        {"rope_parameters": MROPE | {"mrope_interleaved": True}},
        QWEN_TOWER | {"deepstack_visual_indexes": [0]},
        None,
        {"image_token": "<|image_pad|>", "vision_start_token": "<|vision_start|>"},
    ),
    "qwen3_vl_moe": _wrapped(
        "qwen3_vl_moe",
        EXPERTS
        | {
            "moe_intermediate_size": 192,
            "rope_parameters": MROPE | {"mrope_interleaved": True},
            "norm_topk_prob": True,
        },
        QWEN_TOWER | {"deepstack_visual_indexes": [0]},
        None,
        {"image_token": "<|image_pad|>", "vision_start_token": "<|vision_start|>"},
    ),
    "qwen3_5_multimodal": _wrapped(
        "qwen3_5",
        DELTA,
        QWEN_TOWER | {"deepstack_visual_indexes": []},
        None,
        {"image_token": "<|image_pad|>", "vision_start_token": "<|vision_start|>"},
    ),
}
# Each differs from its family in one setting.
VARIANTS = {
    "llama_float32_checkpoint": FAMILIES["llama"].changed(dtype="float32"),
    "qwen3_moe_unnormalised": FAMILIES["qwen3_moe"].changed(norm_topk_prob=False),
    "mistral_window": FAMILIES["mistral"].changed(sliding_window=48),
    "olmo_clipped": FAMILIES["olmo"].changed(clip_qkv=2.0),
    "olmo2_epsilon": FAMILIES["olmo2"].changed(rms_norm_eps=1e-4),
    "glm_moe_dsa_sparse": FAMILIES["glm_moe_dsa"].changed(index_topk=32),
    # MAX has no sparse prefill for so many heads, so a prompt takes the kernel of a step.
    "glm_moe_dsa_stepped": FAMILIES["glm_moe_dsa"].changed(
        index_topk=32, num_attention_heads=48, num_key_value_heads=48
    ),
    "nemotron_h_clamped": Family("nemotron_h", FAMILIES["nemotron_h"].text),
    "deepseek_v2_yarn": FAMILIES["deepseek_v2"].changed(rope_parameters=LATENT["rope_parameters"]),
    "phi3_longrope": FAMILIES["phi3"].changed(
        max_position_embeddings=131072,
        original_max_position_embeddings=4096,
        rope_parameters={"rope_type": "longrope", "rope_theta": 10000.0}
        | {"short_factor": [1.0] * 32, "long_factor": [1.0 + at for at in range(32)]},
    ),
    "nemotron_h_chunked": FAMILIES["nemotron_h"].changed(chunk_size=128),
    "olmo3_yarn": FAMILIES["olmo3"].changed(rope_parameters=YARN),
    "gpt_oss_untruncated": FAMILIES["gpt_oss"].changed(rope_parameters=YARN | {"truncate": False}),
}


def _as_published(path, model_type):
    """transformers saves a few weights otherwise than the publishers' checkpoints hold them."""
    tensors, is_hybrid = {}, model_type == "nemotron_h"
    for name, tensor in load_file(path).items():
        is_siglip = re.match(r"vision_tower\.(embeddings|encoder\.layers.*layer_norm|post)", name)
        is_siglip = is_siglip or re.match(
            r"vision_tower\.encoder.*(self_attn\.(._|out_)proj\.[wb]|fc\d)", name
        )
        tensor = (
            tensor.float() if name.endswith("e_score_correction_bias") and is_hybrid else tensor
        )
        is_turned = model_type == "qwen3_vl_moe" and ".experts." in name
        name = name.replace("tower.", "tower.vision_model.") if is_siglip else name
        tensors[
            name.replace("backbone.embedding.", "backbone.embeddings.") if is_hybrid else name
        ] = tensor.mT.contiguous() if is_turned else tensor.clone()
    save_file(tensors, path, {"format": "pt"})


def seeded(folder, family):
    """Norms of ones and biases of zeros would hide faults, so they are moved."""
    if (folder / "tokenizer.json").exists():
        return folder
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL, extra_special_tokens=family.tokens)
    tokenizer = tokenizer.train_new_from_iterator([PLAIN_ENGLISH], 512)
    tokenizer.add_tokens(MARKERS, special_tokens=True)
    settings = SIZES | {"vocab_size": -(-len(tokenizer) // 64) * 64} | family.text
    if "layers_block_type" in settings:
        del settings["num_hidden_layers"]
    if settings["head_dim"] is None:
        del settings["head_dim"]
    loader = transformers.AutoModelForCausalLM
    if family.outer is not None:
        ids = {name: tokenizer.convert_tokens_to_ids(text) for name, text in family.tokens.items()}
        ids = {f"{name}_{end}": token for name, token in ids.items() for end in ("id", "index")}
        settings = {"text_config": settings, "dtype": settings["dtype"], **family.outer, **ids}
        loader = transformers.AutoModelForImageTextToText
    torch.manual_seed(family.seed)
    model = loader.from_config(AutoConfig.for_model(family.model_type, **settings))
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and (tensor.ndim == 1 or name.endswith("bias")):
            tensor += 0.2 * torch.randn_like(tensor)
        elif tensor.is_floating_point() and tensor.ndim and not tensor.any():
            tensor.normal_(0, SIZES["initializer_range"])
    model.save_pretrained(folder)
    _as_published(folder / "model.safetensors", family.model_type)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | family.stated, indent=1))
    if family.processor:
        (folder / "preprocessor_config.json").write_text(json.dumps(family.processor))
    if family.model_type == "mistral3":
        (folder / "chat_template.json").write_text(
            json.dumps({"chat_template": tokenizer.chat_template})
        )
    tokenizer.save_pretrained(folder)
    return folder
