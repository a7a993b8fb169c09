"""Reads settings so that each value arrives as it was typed."""

import base64
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from maxparity.errors import InputError
from maxparity.plan.settings.text_files import parse_yaml, read_yaml

PACKED = "packed_settings"  # the one key in which `maxparity run` hands Snakemake all others
_STRUCTURED = ("max_args", "reference_max_args", "alignment", "quantisation", "debug")


def value_of(key: str, text: str) -> Any:
    """Only a key that takes a mapping, or a value wholly in quotes, is read as YAML."""
    is_quoted = len(text) > 1 and text[0] == text[-1] in "\"'"
    if is_quoted or (key in _STRUCTURED and text.lstrip().startswith(("{", "["))):
        with suppress(InputError):  # then the key's own check says what it takes
            value = parse_yaml(text, key)
            return value if isinstance(value, str) or not is_quoted else text
    return text


def split_pairs(words: Iterable[str]) -> dict[str, str]:
    pairs = [word.partition("=") for word in words]
    for word, sign, _ in pairs:
        if not sign:
            raise InputError(f"Expected KEY=VALUE, and got '{word}'.")
    return {key: text for key, _, text in pairs}


def pack(settings: Mapping[str, Any]) -> str:
    return f"{PACKED}={base64.b64encode(json.dumps(settings).encode()).decode()}"


def as_typed(
    config: Mapping[str, Any], files: Iterable[Path], words: Iterable[str]
) -> dict[str, Any]:
    """Undo what Snakemake's own reading of these config files and `--config` words changed."""
    values = dict(config)
    saved = {key: value for file in files for key, value in (read_yaml(file) or {}).items()}
    values |= {
        key: text
        for key, text in saved.items()
        if isinstance(text, str) and key in values and not isinstance(values[key], str)
    }
    # Snakemake merges a mapping into that of a file, so its own reading of one stands.
    typed = split_pairs(words)
    values |= {key: value_of(key, text) for key, text in typed.items() if key not in _STRUCTURED}
    if packed := values.pop(PACKED, None):
        values |= json.loads(base64.b64decode(packed))
    return values
