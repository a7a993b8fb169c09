"""Lets MAX's tokenizers find a file in the model's folder, where they ask the Hub's cache for it.

MAX is always given a folder, and Mistral 3's tokenizer takes that for a Hub id. An architecture
takes the function by name, so this module is imported before any is.
"""

from pathlib import Path
from typing import Any

from max.pipelines import lib

_in_cache = lib.try_to_load_from_cache


def _in_folder_or_cache(repo_id: str, filename: str, *args: Any, **kwargs: Any) -> Any:
    if Path(repo_id).is_absolute():
        return str(Path(repo_id, filename))
    return _in_cache(repo_id, filename, *args, **kwargs)


lib.try_to_load_from_cache = _in_folder_or_cache
