"""The two checkpoints of the fault benchmark."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3Config

from maxparity.plan.settings.config import DEFAULT_MODEL

LAYERS = 4
ARCHITECTURES = {"smol": "LlamaForCausalLM", "seeded": "Qwen3ForCausalLM"}


def _smol():
    """The default model's first layers: trained weights, with their outliers."""
    return AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, num_hidden_layers=LAYERS)


def _seeded():
    """What SmolLM2 lacks: biases, QK-norm, windows, scaled RoPE, its own head, float32 weights."""
    config = Qwen3Config(
        vocab_size=49152,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=LAYERS,
        num_attention_heads=8,
        num_key_value_heads=2,
        head_dim=32,
        attention_bias=True,
        use_sliding_window=True,
        sliding_window=48,
        layer_types=["sliding_attention", "full_attention"] * 2,
        rope_parameters={"rope_type": "linear", "rope_theta": 10000.0, "factor": 4.0},
        max_position_embeddings=512,
        initializer_range=0.08,
        eos_token_id=2,
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += 0.2 * torch.randn_like(parameter)
    return model


def checkpoint(name, folder):
    path = folder / name
    if not (path / "tokenizer.json").exists():
        {"smol": _smol, "seeded": _seeded}[name]().save_pretrained(path)
        AutoTokenizer.from_pretrained(DEFAULT_MODEL).save_pretrained(path)
    return path
