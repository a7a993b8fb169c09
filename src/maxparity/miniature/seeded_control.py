"""The seeded control: a small Llama that MAX serves on 1, 2, 4 or 8 devices, with no download."""

import json
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from maxparity.records.plan import ModelFiles
from maxparity.store.checkpoints.models import resolve_model
from maxparity.store.dumps.tensors import Array

NAME = "the seeded Llama"
LAYERS, HEADS, HEAD_WIDTH = 2, 8, 64
_STOP = "<|end|>"
_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def write_control(folder: Path, devices: int, encoding: str) -> ModelFiles:
    folder.mkdir(exist_ok=True)
    config = _config(_write_tokenizer(folder), HEADS if HEADS % devices == 0 else devices, encoding)
    dtype = np.float32 if encoding == "float32" else ml_dtypes.bfloat16
    weights = {name: values.astype(dtype) for name, values in _weights(config).items()}
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    return resolve_model("control_model", str(folder)).model_copy(update={"name": NAME})


def _write_tokenizer(folder: Path) -> int:
    """Give each byte a token, and return how many tokens there are."""
    pieces = [_STOP, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([_STOP])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": _STOP,
        "chat_template": _TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings), encoding="utf-8")
    return len(pieces)


def _config(tokens: int, heads: int, encoding: str) -> dict[str, Any]:
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "float32" if encoding == "float32" else "bfloat16",
        "vocab_size": -(-tokens // (8 * heads)) * 8 * heads,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "head_dim": HEAD_WIDTH,
        "hidden_size": heads * HEAD_WIDTH,
        "intermediate_size": 2 * heads * HEAD_WIDTH,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "tie_word_embeddings": False,
        "eos_token_id": 0,
        "bos_token_id": None,
    }


def _weights(config: dict[str, Any]) -> dict[str, Array]:
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    block = {
        **{f"self_attn.{name}_proj": (hidden, hidden) for name in "qkvo"},
        **{f"mlp.{name}_proj": (inner, hidden) for name in ("gate", "up")},
        "mlp.down_proj": (hidden, inner),
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
    }
    shapes = {f"model.layers.{n}.{name}": block[name] for n in range(LAYERS) for name in block}
    shapes |= dict.fromkeys(("model.embed_tokens", "lm_head"), (config["vocab_size"], hidden))
    shapes["model.norm"] = (hidden,)
    draw = np.random.default_rng(0).standard_normal
    return {
        f"{name}.weight": draw(shape) / shape[1] ** 0.5 if shape[1:] else 1 + draw(shape) / 10
        for name, shape in shapes.items()
    }
