"""Loads a Hugging Face model and its tokenizer."""

from textwrap import shorten
from typing import Any

import torch
import transformers
from torch import nn
from transformers import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForImageTextToText,
    AutoTokenizer,
    GenerationConfig,
)
from transformers.utils import logging

from maxparity.errors import InputError
from maxparity.miniature import seeding
from maxparity.records.plan import ModelFiles
from maxparity.records.tasks import TASKS, Task
from maxparity.reference.load.dequantising import dequantised
from maxparity.reference.load.hooks import hidden_of

Model = Any  # of transformers
MOST_PADDING = 0.1  # of the vocabulary. More ids than that are likely to mean something
_DECLARED_CHUNK = "_declared_chunk_size"


class UnloadableError(InputError):
    """This transformers does not have the model."""


def load_with_info(
    files: ModelFiles, attention: str | None, dtype: str | None = None, config: Any = None
) -> tuple[Model, dict[str, Any]]:
    """Load on the CPU, by default in the dtype of the checkpoint, and say what was not loaded."""
    logging.disable_progress_bar()
    try:
        config = config or load_config(files)
        is_wrapper = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        loader = (
            AutoModelForImageTextToText
            if is_wrapper
            else getattr(transformers, TASKS[files.task].loader)
        )
        source: dict[str, Any] = {"trust_remote_code": files.trust_remote_code}
        if files.quantization_config:
            vars(config).pop("quantization_config", None)
            with torch.device("meta"):
                empty = loader.from_config(config, **source)
            loader, source = type(empty), {"state_dict": dequantised(files, empty)}
        model, info = loader.from_pretrained(
            None if files.quantization_config else files.path,
            config=config,
            dtype=getattr(torch, dtype or files.stored_dtype),
            attn_implementation=attention,
            experts_implementation="eager",  # the others take no float64
            ignore_mismatched_sizes=True,  # reported in `info`
            output_loading_info=True,
            **source,
        )
        if files.quantization_config and "generation_config.json" in files.files:
            model.generation_config = GenerationConfig.from_pretrained(files.path)
    except (ValueError, KeyError, ImportError) as error:
        remedy = "Check its config.json and the attention back end, or set 'reference_python' to "
        remedy += "a newer transformers."
        if "trust_remote_code" in str(error):
            remedy = "If you have read that code and trust it, set trust_remote_code=true."
        problem = f"transformers cannot load '{files.name}': {_first_line(error)}"
        raise UnloadableError(f"{problem} {remedy}") from error
    if not TASKS[files.task].generates and getattr(model, "pooler", None):
        model.pooler = None  # no embedding goes through it, and many checkpoints lack it
        info["missing_keys"] = {key for key in info["missing_keys"] if "pooler." not in key}
    return model.eval().requires_grad_(False), info


def load_config(files: ModelFiles) -> Any:
    return AutoConfig.from_pretrained(files.path, trust_remote_code=files.trust_remote_code)


def load(files: ModelFiles, attention: str | None, dtype: str | None = None) -> Model:
    return load_with_info(files, attention, dtype)[0]


def load_tokenizer(files: ModelFiles) -> Any:
    remedy = "Save the model's tokenizer in its folder."
    try:
        tokenizer = AutoTokenizer.from_pretrained(
            files.path, trust_remote_code=files.trust_remote_code
        )
    except (ValueError, OSError, TypeError) as error:
        problem = shorten(str(error), 400)
        raise InputError(f"No tokenizer loads from '{files.name}'. {remedy}\n{problem}") from error
    if not tokenizer("a b", add_special_tokens=False)["input_ids"]:
        raise InputError(f"'{files.name}' has no tokenizer files. {remedy}")
    return tokenizer


def used_vocabulary(tokenizer: Any, model: Model) -> int | None:
    """Count the ids that the tokenizer has, if the model's vocabulary is padded beyond them."""
    size = len(model.get_input_embeddings().weight)
    used = max(tokenizer.get_vocab().values()) + 1
    return int(used) if (1 - MOST_PADDING) * size <= used < size else None


def logits_of(
    model: Model, ids: list[int], device: torch.device, task: Task, **options: Any
) -> torch.Tensor:
    """Run one sequence without a cache, and return the task's output for each token."""
    with torch.no_grad():
        output = model(torch.tensor([ids], device=device), use_cache=False, **options)
    logits: torch.Tensor = output[task.output]
    return logits[0]


def resumes_by_token(model: Model) -> bool:
    """transformers resumes a recurrent state one token at a time only."""
    kinds = getattr(model.config, "layer_types", None) or []
    return getattr(model, "_is_stateful", False) or "conv" in kinds


class Decoder:
    """Feeds a sequence piece by piece through the model's own cache."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self._model, self._device = model, device
        self._cache: dict[str, Any] = {}
        self._ids: list[int] = []

    @property
    def cache(self) -> Any:
        return next(iter(self._cache.values()), None)

    def feed(self, ids: list[int]) -> torch.Tensor:
        """Return the logits that follow `ids`."""
        self._ids += ids
        tokens = torch.tensor([ids if self._cache else self._ids], device=self._device)
        with torch.no_grad():
            output = self._model(tokens, use_cache=True, **self._cache)
        self._cache = {k: output[k] for k in ("past_key_values", "cache_params") if k in output}
        logits: torch.Tensor = output.logits[0, -1]
        return logits


def spare_padding(model: nn.Module) -> None:
    """A state-space scan pads the tokens to a whole chunk, and costs the square of that.

    The padding comes after every token, so no token's value depends on it.
    """
    for module in model.modules():
        if hasattr(module, "A_log") and type(getattr(module, "chunk_size", None)) is int:
            module.register_forward_pre_hook(_shorten_chunk, with_kwargs=True)
            module.register_forward_hook(_restore_chunk, always_call=True)


def _shorten_chunk(module: Any, args: Any, kwargs: dict[str, Any]) -> None:
    hidden = hidden_of((args, kwargs))
    if hidden.is_cpu:  # a GPU's kernel takes only some sizes
        vars(module)[_DECLARED_CHUNK] = module.chunk_size
        module.chunk_size = min(module.chunk_size, hidden.shape[-2])


def _restore_chunk(module: Any, *_: Any) -> None:
    module.chunk_size = vars(module).pop(_DECLARED_CHUNK, module.chunk_size)


def _first_line(error: Exception) -> str:
    return str(error).strip().split("\n")[0][:300].rstrip(".") + "."


def weight_shapes(model: ModelFiles) -> dict[str, torch.Size]:
    """Return those that its config asks for."""
    outline = seeding.outline(load_config(model), model.trust_remote_code)
    return {name: tensor.shape for name, tensor in seeding.own_tensors(outline).items()}
