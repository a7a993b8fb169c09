"""Cuts a miniature's vocabulary, which would otherwise take most of its time and memory.

The tokenizer keeps its commonest tokens, its special ones and all of its rules, under new ids.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from maxparity.miniature.shrinking import Settings, text_part
from maxparity.store.checkpoints.models import read_object

CUT_ABOVE, KEPT = 65536, 8192  # tokens
_AN_ID = re.compile(r"(^|_)token_(ids?|index)$|^pad_id$|^suppress_tokens$")
_CONFIG, _TOKENIZER, _SETTINGS = "config.json", "tokenizer.json", "tokenizer_config.json"


def with_small_vocabulary(
    source: Path, config: Settings, resolved: Settings, devices: int
) -> dict[str, Settings]:
    """Return the files that change, config.json among them. Only a BPE tokenizer is cut."""
    names = (_TOKENIZER, _SETTINGS, "generation_config.json", "added_tokens.json")
    files = {name: read_object(source / name) for name in names if (source / name).is_file()}
    is_plain = files.get(_TOKENIZER, {}).get("model", {}).get("type") == "BPE"
    is_plain &= "auto_map" not in files.get(_SETTINGS, {})  # that code may read other files
    if not is_plain or text_part(resolved).get("vocab_size", 0) <= CUT_ABOVE:
        return {_CONFIG: config}
    tokenizer = files.pop(_TOKENIZER)
    files[_CONFIG] = _with_default_ids(config, resolved)
    kept = _kept_ids(tokenizer) | set(_ids_in(files))
    new = {old: number for number, old in enumerate(sorted(kept))}
    files = dict(_renumbered(files, new)) | {_TOKENIZER: _cut(tokenizer, new)}
    if added := files.get(_SETTINGS, {}).pop("added_tokens_decoder", None):
        files[_SETTINGS]["added_tokens_decoder"] = {
            str(new[int(old)]): token for old, token in added.items() if int(old) in new
        }
    if added := files.get("added_tokens.json"):
        files["added_tokens.json"] = {text: new[old] for text, old in added.items() if old in new}
    step = 128 * devices
    text_part(files[_CONFIG])["vocab_size"] = size = -(-len(new) // step) * step
    if "vocab_size" in config:
        files[_CONFIG]["vocab_size"] = size
    return files


def _kept_ids(tokenizer: Settings) -> set[int]:
    """Merges start from single characters, which some vocabularies list last."""
    vocabulary = tokenizer["model"]["vocab"]
    common = [text for text, old in vocabulary.items() if old < KEPT]
    needed = {*common, *"".join(common), tokenizer["model"].get("unk_token")}
    added = {token["id"] for token in tokenizer.get("added_tokens") or []}
    return {vocabulary[text] for text in needed & vocabulary.keys()} | added


def _cut(tokenizer: Settings, new: Mapping[int, int]) -> Settings:
    """Every id that is kept gets a token, since the library numbers added ones after the others."""
    model = tokenizer["model"]
    added = [token | {"id": new[token["id"]]} for token in tokenizer.get("added_tokens") or []]
    vocabulary = {text: new[old] for text, old in model["vocab"].items() if old in new}
    vocabulary |= {token["content"]: token["id"] for token in added}
    vocabulary |= {f"<unused {n}>": n for n in set(new.values()) - set(vocabulary.values())}
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    merges = [[a, b] for a, b in pairs if all(text in vocabulary for text in (a, b, a + b))]
    rules = _renumbered({k: tokenizer.get(k) for k in ("post_processor", "padding")}, new)
    model = model | {"vocab": vocabulary, "merges": merges}
    return tokenizer | dict(rules) | {"model": model, "added_tokens": added}


def _with_default_ids(config: Settings, resolved: Settings) -> Settings:
    """An id that the file leaves to transformers must be renumbered too."""
    found = {k: v for k, v in resolved.items() if _AN_ID.search(k) and v is not None} | config
    if "text_config" in config and "text_config" in resolved:
        found["text_config"] = _with_default_ids(config["text_config"], resolved["text_config"])
    return found


def _ids_in(value: Any, is_id: bool = False) -> Iterator[int]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _ids_in(item, bool(_AN_ID.search(key)))
    elif isinstance(value, list):
        yield from (found for item in value for found in _ids_in(item, is_id))
    elif is_id and type(value) is int and value >= 0:
        yield value


def _renumbered(value: Any, new: Mapping[int, int], is_id: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            k: _renumbered(v, new, k == "ids" or bool(_AN_ID.search(k))) for k, v in value.items()
        }
    if isinstance(value, list):
        return [_renumbered(item, new, is_id) for item in value]
    return new.get(value, value) if is_id and type(value) is int else value
