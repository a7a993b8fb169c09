"""The reference as the user guesses that the candidate has it."""

import json
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from maxparity.errors import InputError, did_you_mean
from maxparity.records.plan import Reference
from maxparity.reference.load.model import Model, load_config, load_with_info


def load_guessed(reference: Reference, values: Mapping[str, str], patch: Path | None) -> Model:
    config = load_config(reference.model)
    for key, text in values.items():
        _assign(config.get_text_config(), key, _parse(text))
    # A patch that does arithmetic on 16-bit weights would round them.
    dtype = "float32" if patch else None
    model, info = load_with_info(reference.model, reference.attention, dtype, config)
    if info["mismatched_keys"] or info["missing_keys"]:
        raise InputError("Those values change the model's weights, so they cannot be replayed.")
    if patch:
        try:
            runpy.run_path(str(patch))["patch"](model)
        except Exception as error:
            problem = traceback.format_exception_only(error)[-1].strip()
            raise InputError(
                f"{patch} failed: {problem}. It must define patch(model), which alters the model."
            ) from error
    return model


def _parse(text: str) -> Any:
    try:
        return json.loads({"none": "null"}.get(text.lower(), text.lower()))
    except ValueError:
        return text


def _assign(config: Any, key: str, value: Any) -> None:
    rope = getattr(config, "rope_parameters", None) or {}
    known = [*config.to_dict(), *rope]
    if key == "rope_scaling" and value is None:
        key, value = "rope_type", "default"
    if key not in known:
        raise InputError(f"The reference's config has no '{key}'.{did_you_mean(key, known)}")
    old = rope[key] if key in rope else getattr(config, key)
    if type(old) in (int, float) and isinstance(value, str):
        raise InputError(f"{key} is a number, now {old}, and got '{value}'.")
    value = float(value) if type(old) is float and type(value) is int else value
    if key in rope:
        rope[key] = value
        return
    try:
        setattr(config, key, value)
    except Exception as error:  # the config's validators raise a type of huggingface_hub's
        raise InputError(f"{key} is {old!r}, and cannot be {value!r}.") from error
