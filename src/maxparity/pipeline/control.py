"""The control: a model that is known to be right, on the candidate's runtime.

A traced run has a seeded one: a small Llama that MAX serves on 1, 2, 4 or 8 devices.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from maxparity.pipeline.job import Job
from maxparity.records.plan import Candidate, ModelFiles
from maxparity.store.dumps.tensors import Array

NAME = "the seeded Llama"
LAYERS, HEADS, HEAD_WIDTH = 2, 8, 64
_STOP = "<|end|>"
_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def is_stock(job: Job) -> bool:
    """Say whether the candidate is all MAX's, so that no control is needed."""
    candidate = job.plan.candidate
    is_same = candidate.model.files == job.plan.reference.model.files
    return is_same and not (candidate.port or candidate.max_arg_files or job.plan.serve_url)


def with_api(job: Job) -> Candidate:
    """Return the control, built with the module API that the candidate uses."""
    if job.runner == "torch":
        return _plain(job)
    options = {"prefer_module_v3": job.module_api == "ModuleV3"}
    return _plain(job).model_copy(update={"max_args": options})


def with_flags(job: Job) -> Candidate:
    """Return the control with the user's options, less those that name the user's files."""
    candidate, control = job.plan.candidate, _plain(job)
    flags = {k: v for k, v in candidate.max_args.items() if k not in candidate.max_arg_files}
    if job.module_api == "ModuleV3":
        flags["prefer_module_v3"] = True
    longest = control.model.max_positions or candidate.max_length
    flags.pop("kv_cache_format", None)
    # Its usual length will do for a shorter one, and saves a compile.
    flags["max_length"] = min(max(candidate.max_length, control.max_length), longest)
    return control.model_copy(update={"max_args": flags, "max_length": flags["max_length"]})


def _plain(job: Job) -> Candidate:
    candidate, model = job.plan.candidate, job.plan.control_for(job.runner) or _seeded(job)
    stock: dict[str, object] = {"port": None, "max_args": {}, "attention": None}
    stock |= {"encoding": candidate.plain_encoding, "quantisation": None}
    return candidate.model_copy(
        update={**stock, "model": model, "max_length": model.default_max_length}
    )


def _seeded(job: Job) -> ModelFiles:
    import ml_dtypes
    from safetensors.numpy import save_file

    from maxparity.store.checkpoints.models import resolve_model

    (folder := job.scratch / "control").mkdir(exist_ok=True)
    devices, encoding = job.plan.candidate.devices.count(",") + 1, job.plan.candidate.plain_encoding
    config = _config(_write_tokenizer(folder), HEADS if HEADS % devices == 0 else devices, encoding)
    dtype = np.float32 if encoding == "float32" else ml_dtypes.bfloat16
    weights = {name: values.astype(dtype) for name, values in _weights(config).items()}
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    return resolve_model("control_model", str(folder)).model_copy(update={"name": NAME})


def _write_tokenizer(folder: Path) -> int:
    """Give each byte a token, and return how many tokens there are."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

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
