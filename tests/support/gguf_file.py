"""A GGUF file of a Llama."""

import json

import gguf
import numpy as np
from safetensors.numpy import load_file

# Where a block has its scales, and values that give small weights with a mean of 0.
SCALES = {
    "Q4_0": (slice(2), [1e-2]),
    "Q4_K": (slice(4), [1e-4, 7.5e-4]),
    "Q6_K": (slice(-2, None), [4e-5]),
}
GGUF_NAMES = {
    "model.": "",
    "embed_tokens": "token_embd",
    "lm_head": "output",
    "layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{p}_proj": f"attn_{p}" for p in "qkv"},
    **{f"mlp.{p}_proj": f"ffn_{p}" for p in ("gate", "up", "down")},
}


def write_gguf(model, path, encoding="Q4_K"):
    """The gguf package cannot quantise to q4_k, so the file's matrices are random blocks."""
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    config = json.loads((model / "config.json").read_text())
    writer.add_name("seeded")
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_vocab_size(config["vocab_size"])
    weights = load_file(model / "model.safetensors")
    for name, values in weights.items():
        if values.ndim == 1:
            writer.add_tensor(_rename(name), values)
            continue
        blocks = random_rows(random, encoding, *values.shape)
        writer.add_tensor(_rename(name), blocks, raw_dtype=gguf.GGMLQuantizationType[encoding])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def random_rows(random, encoding, rows, columns):
    values, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[encoding]]
    blocks = random.integers(256, size=(rows, columns // values, size), dtype=np.uint8)
    at, scales = SCALES[encoding]
    blocks[..., at] = np.float16(scales).view(np.uint8)
    return blocks.reshape(rows, -1)


def _rename(name):
    for old, new in GGUF_NAMES.items():
        name = name.replace(old, new)
    return "output_norm.weight" if name == "norm.weight" else name
