"""What a checkpoint takes beside text."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from safetensors import safe_open

from maxparity.records.coverage import Aspect
from maxparity.records.plan import ModelFiles

# The words by which a config, a tensor or a request's context names each.
WORDS: dict[Aspect, re.Pattern[str]] = {
    "images": re.compile("vision|visual|image|pixel"),
    "video": re.compile("video"),
    "audio": re.compile("audio|speech"),
}


def media_of(model: ModelFiles) -> list[Aspect]:
    """A tower has a config or tensors of its own. Video goes through the one for images."""
    settings = list(_settings(json.loads((model.path / "config.json").read_bytes())))
    parts = [key for key, value in settings if isinstance(value, Mapping)]
    for name in (name for name in model.files if name.endswith(".safetensors")):
        with safe_open(model.path / name, "numpy") as file:
            parts += file.keys()
    has = {aspect: any(map(words.search, parts)) for aspect, words in WORDS.items()}
    names = [*model.files, *(key for key, _ in settings)]
    has["video"] |= has["images"] and any(map(WORDS["video"].search, names))
    return [aspect for aspect in WORDS if has[aspect]]


def _settings(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if value and key not in ("id2label", "label2id"):
            yield key, value
            if isinstance(value, Mapping):
                yield from _settings(value)
