"""Reads the files in which sentence-transformers says what to do with a model's output."""

import json
from pathlib import Path
from typing import Any

from maxparity.errors import InputError
from maxparity.records.tasks import MODULES, Recipe

POOLING_FILES = "*_Pooling/config.json"
_SETTINGS = "sentence_bert_config.json"
_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}


def read_recipe(folder: Path) -> Recipe:
    if not (folder / MODULES).is_file():
        return Recipe()
    try:
        paths = {m["type"].rpartition(".")[2]: m["path"] for m in _read(folder / MODULES)}
        settings = _read(folder / _SETTINGS) if (folder / _SETTINGS).is_file() else {}
        pooling = _read(folder / paths["Pooling"] / "config.json") if "Pooling" in paths else {}
        flagged = [mode for flag, mode in _FLAGS.items() if pooling.get(f"pooling_mode_{flag}")]
        named = pooling.get("pooling_mode") or flagged
        return Recipe(
            pooling=[named] if isinstance(named, str) else named,
            normalises="Normalize" in paths,
            most_tokens=settings.get("max_seq_length"),
            lowers=bool(settings.get("do_lower_case")),
            unknown=sorted(paths.keys() - {"Transformer", "Pooling", "Normalize"}),
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"The sentence-transformers files in {folder} cannot be read: {error}. Copy the model "
            "again, with its subfolders."
        ) from None


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())
