"""Loads a Hugging Face model and its tokenizer."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from maxparity.errors import InputError
from maxparity.records.plan import ModelFiles

Model = Any  # a transformers causal language model


def torch_device(devices: str) -> torch.device:
    """Take the first of MAX's devices that this build of PyTorch can use."""
    if devices == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    first = devices.partition(":")[2].split(",")[0]
    return torch.device("cuda", int(first) if first.isdigit() else 0)


def load_with_info(
    files: ModelFiles, attention: str | None, dtype: str | None = None, config: Any = None
) -> tuple[Model, dict[str, Any]]:
    """Load on the CPU, by default in the dtype of the checkpoint, and say what was not loaded."""
    logging.disable_progress_bar()
    try:
        model, info = AutoModelForCausalLM.from_pretrained(
            files.path,
            config=config,
            dtype=getattr(torch, dtype or files.stored_dtype),
            attn_implementation=attention,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,  # reported in `info`
            output_loading_info=True,
        )
    except (ValueError, KeyError, ImportError) as error:
        raise InputError(
            f"transformers cannot load '{files.name}': {_first_line(error)} Check its config.json "
            "and the attention back end, or set 'reference_python' to a newer transformers."
        ) from error
    return model.eval().requires_grad_(False), info


def load(files: ModelFiles, attention: str | None, dtype: str | None = None) -> Model:
    return load_with_info(files, attention, dtype)[0]


def load_tokenizer(files: ModelFiles) -> Any:
    remedy = "Save the model's tokenizer in its folder."
    try:
        tokenizer = AutoTokenizer.from_pretrained(files.path, trust_remote_code=False)
    except (ValueError, OSError, TypeError) as error:
        problem = _first_line(error)
        raise InputError(f"No tokenizer loads from '{files.name}': {problem} {remedy}") from error
    if not tokenizer("a b", add_special_tokens=False)["input_ids"]:
        raise InputError(f"'{files.name}' has no tokenizer files. {remedy}")
    return tokenizer


def logits_of(model: Model, ids: list[int], device: torch.device) -> torch.Tensor:
    """Run one sequence without a cache, and return [tokens, vocab]."""
    with torch.no_grad():
        logits: torch.Tensor = model(torch.tensor([ids], device=device), use_cache=False).logits
    return logits[0]


class Decoder:
    """Feeds a sequence piece by piece through the model's own cache."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self._model, self._device = model, device
        self._cache: dict[str, Any] = {}
        self._ids: list[int] = []

    def feed(self, ids: list[int]) -> torch.Tensor:
        """Return the logits that follow `ids`."""
        self._ids += ids
        tokens = torch.tensor([ids if self._cache else self._ids], device=self._device)
        with torch.no_grad():
            output = self._model(tokens, use_cache=True, **self._cache)
        self._cache = {k: output[k] for k in ("past_key_values", "cache_params") if k in output}
        logits: torch.Tensor = output.logits[0, -1]
        return logits


def _first_line(error: Exception) -> str:
    return str(error).strip().split("\n")[0][:300].rstrip(".") + "."
