"""The keys of a config.json, and other values to try for each."""

import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any

from maxparity.miniature import shrinking
from maxparity.miniature.shrinking import Settings
from maxparity.records.tasks import named_lengths

KeyPath = tuple[str, ...]
Keys = dict[KeyPath, Any]

SHORT = 48  # a length that the sweep's probe passes
# These say which model it is, or how it is stored.
_IDENTITY = {"architectures", "auto_map", "model_type", "dtype", "torch_dtype"}
_ROPE = ("rope_scaling", "rope_parameters")
_SCALED = {"rope_type": "linear", "factor": 4.0}
_POSITIONS = ("max_position_embeddings", "n_positions")
_ACTIVATION = re.compile(r"(^|_)act(ivation)?($|_)")
_OTHER_WORDS = {
    "full_attention": ["sliding_attention"],
    "sliding_attention": ["full_attention"],
    "softmax": ["sigmoid"],
    "sigmoid": ["softmax"],
    "greedy": ["group_limited_greedy"],
    "group_limited_greedy": ["greedy"],
    "noaux_tc": ["greedy"],
}


def leaves(config: Mapping[str, Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield each key of the text backbone, nested ones too."""
    for key, value in config.items():
        if key in _IDENTITY or str(key).startswith("_") or shrinking.TOWERS.search(str(key)):
            continue
        if isinstance(value, Mapping) and value:
            yield from leaves(value, (*path, str(key)))
        else:
            yield (*path, str(key)), value


def keys_of(given: Settings, completed: Settings, missed: Keys) -> Keys:
    """Add to the file's keys those that transformers completes, or looks for in vain."""
    keys = dict(leaves(given))
    for path, value in leaves(completed):
        keys = _as_spelt(path, value, keys) | keys
    for path, value in missed.items():
        if _word(path) not in map(_word, keys):  # else it is another place for the same setting
            keys = _as_spelt(path, value, keys) | keys
    return dict(sorted(keys.items()))


def _as_spelt(path: KeyPath, value: Any, keys: Keys) -> Keys:
    """transformers gathers `rope_theta` and `rope_scaling` of older files in `rope_parameters`."""
    is_old = any({"rope_theta", "rope_scaling"} & set(k) for k in keys if _ROPE[1] not in k)
    if _ROPE[1] not in path or not is_old:
        return {path: value}
    home, own = path[: path.index(_ROPE[1])], path[path.index(_ROPE[1]) + 1 :]
    if len(own) != 1 or _word(path) in map(_word, keys):
        return {}  # those for each kind of layer are made from other keys
    if any(other[:-1] == (*home, _ROPE[0]) for other in keys):
        return {(*home, _ROPE[0], *own): value}
    return {(*home, _ROPE[0]): None} if own == ("rope_type",) else {(*home, *own): value}


def _word(path: KeyPath) -> str:
    return "rope_type" if path[-1] == "type" and set(path) & set(_ROPE) else path[-1]


def other_values(path: KeyPath, value: Any, tokens: int) -> list[Any]:
    """List values to try in turn. A probe of so many tokens must still fit the model."""
    key = path[-1]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [n for n in _numbers(key, value) if key not in _POSITIONS or n > tokens]
    if isinstance(value, list):
        return _lists(key, value)
    if isinstance(value, str):
        if _word(path) == "rope_type":
            return [kind for kind in ("linear", "yarn") if kind != value]
        if _ACTIVATION.search(key):
            return ["silu" if "gelu" in value else "gelu"]
        return list(_OTHER_WORDS.get(value, []))
    if key in _ROPE:
        return [_SCALED]
    return [SHORT] if named_lengths({key: SHORT}) else [0.5, SHORT, True]


def with_value(config: Settings, path: KeyPath, value: Any, completed: Settings) -> Settings:
    """Return the config with that one key changed, and whatever cannot be left as it is."""
    if path[-1] in shrinking.LAYERS and path[:-1] in ((), ("text_config",)):
        config = shrinking.with_layers(config, value)
    holder = config = copy.deepcopy(config)
    for key in path[:-1]:
        completed = completed.get(key) or {}
        holder[key] = holder.get(key) or copy.deepcopy(completed)
        holder = holder[key]
    holder[path[-1]] = value
    if _word(path) == "rope_type":
        holder.update({key: value for key in ("rope_type", "type") if key in holder})
        holder.setdefault("factor", _SCALED["factor"])
    return config


def merged(first: Settings, others: list[Settings]) -> Settings:
    """Make, at once, every change that those configs make to the first."""
    config = dict(first)
    for key in {key for other in others for key in other}:
        changed = [other[key] for other in others if other.get(key) != first.get(key)]
        if changed and all(isinstance(value, dict) for value in (first.get(key), *changed)):
            config[key] = merged(first[key], changed)
        elif changed:
            config[key] = changed[0]
    return config


def _numbers(key: str, value: float) -> list[float]:
    if isinstance(value, float):
        if abs(value) < 1e-3:
            return [0.05, 1.0]
        return [value / 2, value * 2] if abs(value) < 1 else [value * x for x in (4, 1 / 4, 1 / 64)]
    if value <= 0:
        return [1, 2]
    tried = [2 * value, value // 2, value // 64]
    if named_lengths({key: value}):
        tried = [value // 2, min(value, SHORT), 2 * value]
    elif key in shrinking.LAYERS:
        tried = [value + 1, value - 1]
    return [n for n in dict.fromkeys(tried) if n not in (0, value)]


def _lists(key: str, items: list[Any]) -> list[list[Any]]:
    if not items:
        return [[0]]
    first, rest = items[0], items[1:]
    if isinstance(first, float):
        return [[4 * item for item in items]]
    tried = [[*rest, first]]  # each layer takes the next one's kind
    if isinstance(first, str):
        tried += [[word, *rest] for word in _OTHER_WORDS.get(first, [])]
    elif isinstance(first, int):
        tried += [[type(first)(not first), *rest], rest] if "layer" in key else [[2 * first, *rest]]
    return [other for other in tried if other != items]
