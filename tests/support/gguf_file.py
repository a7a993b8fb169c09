"""A Llama checkpoint and a GGUF file that hold the same values."""

import gguf
import numpy as np
from safetensors.numpy import load_file, save_file

Q4_K = gguf.GGMLQuantizationType.Q4_K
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


def write_q4_k(model, path, head_dim):
    """The gguf package cannot quantise to q4_k, so random blocks replace the model's matrices."""
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    weights = load_file(model / "model.safetensors")
    for name, values in weights.items():
        if values.ndim == 1:
            writer.add_tensor(_rename(name), values)
            continue
        blocks = _random_rows(random, *values.shape)
        weights[name] = gguf.dequantize(blocks, Q4_K)
        if "q_proj" in name or "k_proj" in name:  # GGUF pairs adjacent dimensions in RoPE
            halves = blocks.reshape(-1, 2, head_dim // 2, blocks.shape[1])
            blocks = halves.swapaxes(1, 2).reshape(blocks.shape)
        writer.add_tensor(_rename(name), blocks, raw_dtype=Q4_K)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    save_file(weights, model / "model.safetensors", {"format": "pt"})


def _random_rows(random, rows, columns):
    values, size = gguf.GGML_QUANT_SIZES[Q4_K]
    blocks = random.integers(256, size=(rows, columns // values, size), dtype=np.uint8)
    blocks[..., :4] = np.float16([1e-4, 7.5e-4]).view(np.uint8)  # scale and offset: a mean of 0
    return blocks.reshape(rows, -1)


def _rename(name):
    for old, new in GGUF_NAMES.items():
        name = name.replace(old, new)
    return "output_norm.weight" if name == "norm.weight" else name
