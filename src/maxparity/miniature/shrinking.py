"""Edits a model's config.json: to its first layers, or to a miniature of it."""

import copy
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle, islice
from typing import Any, Literal

Settings = dict[str, Any]

WIDTH, WINDOW, LEAST_EXPERTS, VOCABULARY = 256, 128, 8, 1024
LENGTH = 4 * WINDOW  # a miniature's max_length, unless one is set
LAYERS = ("num_hidden_layers", "n_layer", "num_layers", "n_layers")
TOWERS = re.compile(r"vision|visual|audio|image")
_NUMBERED = re.compile(r"(.*?\.)(\d+)\.")
_PERIOD = re.compile(r"_(step|interval|pattern|freq|period|every_n)$|_every_n_layers$")
_EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
_TOWER_SIZE = re.compile(r"(hidden|intermediate)_size|(embed|.*(in|out)put)_dim|num_.*heads")
_WINDOWS = ("sliding_window", "attention_chunk_size", "floor_scale", "index_topk")


def text_part(config: Settings) -> Settings:
    part: Settings = config.get("text_config") or config
    return part


def count_layers(config: Settings) -> int:
    text = text_part(config)
    return next((text[key] for key in LAYERS if isinstance(text.get(key), int)), 0)


def with_layers(config: Settings, count: int) -> Settings:
    """Set the number of layers, and fit every list that has a value or a number for each."""
    whole, config = count_layers(config), copy.deepcopy(config)
    text = text_part(config)
    for key, value in text.items():
        if key in LAYERS:
            text[key] = count
        elif isinstance(value, list) and _lists_layers(key, value, whole):
            text[key] = [number for number in value if number < count]
        elif isinstance(value, list) and len(value) == whole and "token" not in key:
            text[key] = list(islice(cycle(value), count))
    return config


def names_kept(names: Iterable[str], count: int, whole: int) -> list[str]:
    """Leave out the later layers of the text backbone, and any that predict further tokens."""
    numbered = {name: _NUMBERED.match(name) for name in names}
    stacks: dict[str, int] = defaultdict(int)
    for found in filter(None, numbered.values()):
        stacks[found[1]] = max(stacks[found[1]], int(found[2]) + 1)
    cut = {s for s, size in stacks.items() if size >= whole and not TOWERS.search(s)}
    return [
        name for name, at in numbered.items() if not (at and at[1] in cut and int(at[2]) >= count)
    ]


def with_few_layers(given: Settings, resolved: Settings) -> Settings:
    """Keep a layer of each kind. `resolved` is the config with transformers' defaults."""
    known = text_part(resolved)
    config = copy.deepcopy(given)
    if config.pop("quantization_config", None) and not resolved.get("dtype"):
        config["dtype"] = "bfloat16"  # what a quantised model's other tensors are
    text, dense = text_part(config), min(known.get("first_k_dense_replace") or 0, 1)
    text.pop("quantization_config", None)
    text[next((key for key in LAYERS if key in known), LAYERS[0])] = count_layers(resolved)
    config = with_layers(config, min(max(2, *_first_of_each_kind(known)), count_layers(resolved)))
    if dense and dense != known["first_k_dense_replace"]:
        text_part(config)["first_k_dense_replace"] = dense
    for tower in _towers(config):  # only the text backbone runs
        tower.update({key: 1 for key in (*LAYERS, "depth") if key in tower})
    return config


def miniature_of(given: Settings, resolved: Settings, devices: int) -> Settings:
    known, config = text_part(resolved), with_few_layers(given, resolved)
    changes = _heads(known, devices) | _experts(known, devices)
    for key, value in ((k, v) for k, v in known.items() if type(v) is int):
        if "intermediate_size" in key or key in ("ffn_dim", "n_inner", "q_lora_rank"):
            changes[key] = min(value, WIDTH * devices)
        elif key in _WINDOWS:
            changes[key] = min(value, WINDOW)
    text = text_part(config)
    changes = {key: value for key, value in changes.items() if known[key] != value}
    # transformers may know the number of experts by another name than the file and the port do.
    for key in [key for key in _EXPERTS if key in changes and key not in text]:
        changes |= {alias: changes[key] for alias in _EXPERTS if text.get(alias) == known[key]}
    text.update(changes)
    for tower in _towers(config):
        tower.update(_narrower(tower, devices))
    return config


def _towers(config: Settings) -> list[Settings]:
    parts = (
        part for key, part in config.items() if key.endswith("_config") and key != "text_config"
    )
    return [part for part in parts if isinstance(part, dict)]


def format_of(scheme: Mapping[str, Any]) -> Literal["fp8", "nvfp4", "mxfp4", "gptq"] | None:
    """Name the format of a `quantization_config`, if a miniature can be saved in it."""
    method, described = scheme.get("quant_method"), json.dumps(scheme).lower()
    if "nvfp4" in described:
        return "nvfp4"
    if method == "gptq" and (scheme["bits"], scheme.get("sym", True)) == (4, True):
        return "gptq" if scheme.get("group_size", -1) > 0 else None
    if method in ("fp8", "fbgemm_fp8") or re.search('"fp8"|float-quantized', described):
        return "fp8"
    return "mxfp4" if method == "mxfp4" else None


def unquantised_modules(scheme: Mapping[str, Any]) -> list[str]:
    """Return the names and patterns by which a `quantization_config` leaves modules out."""
    keys = ("ignore", "ignored_layers", "modules_to_not_convert", "exclude_modules")
    return [str(name) for key in keys for name in scheme.get(key) or []]


def with_scheme_of(given: Settings, small: Settings) -> Settings:
    """State the quantisation where the given config does."""
    small = copy.deepcopy(small)
    for source, target in ((given, small), (text_part(given), text_part(small))):
        target.update({key: source[key] for key in source.keys() & {"quantization_config"}})
    return small


def with_few_tokens(config: Settings) -> Settings:
    """Cut the vocabulary, which is most of a miniature, for runs that take ids and no text."""
    config = copy.deepcopy(config)
    text = text_part(config)
    if text.get("vocab_size", VOCABULARY + 1) > VOCABULARY:
        text["vocab_size"] = VOCABULARY
        if (text.get("pad_token_id", VOCABULARY) or 0) >= VOCABULARY:
            text["pad_token_id"] = 0  # PyTorch wants it inside the embedding
    return config


def _lists_layers(key: str, value: list[Any], whole: int) -> bool:
    is_numbered = all(type(number) is int for number in value) and value == sorted(set(value))
    return "layer" in key and is_numbered and (len(value) != whole or whole > 2)


def depth_of(resolved: Settings) -> Settings:
    """Return the keys of the text config that say which layers the model has."""
    known, cut = text_part(resolved), text_part(with_layers(resolved, 0))
    return {k: v for k, v in known.items() if v != cut[k] or k == "first_k_dense_replace"}


def kinds_of_layer(known: Settings) -> list[str]:
    """Sum up what the config's lists say of each layer."""
    whole = count_layers(known)
    columns = [
        [at in value for at in range(whole)] if _lists_layers(key, value, whole) else value
        for key, value in known.items()
        if isinstance(value, list) and "token" not in key
        if len(value) == whole or _lists_layers(key, value, whole)
    ]
    return [repr([column[at] for column in columns]) for at in range(whole)]


def _first_of_each_kind(known: Settings) -> Iterator[int]:
    """Yield numbers of layers, so that each kind of layer is among the first so many."""
    kinds = kinds_of_layer(known)
    yield from (kinds.index(kind) + 1 for kind in kinds)
    yield from (v for key, v in known.items() if type(v) is int and _PERIOD.search(key))


def _heads(known: Settings, devices: int) -> Settings:
    """A head keeps its width, and a KV head its number of query heads."""
    heads, hidden = known.get("num_attention_heads"), known.get("hidden_size")
    if not heads or not hidden:
        return {}
    groups = known.get("num_key_value_heads") or heads
    least = 4 if groups == heads else 2
    fewer = next((n for n in range(least, groups) if groups % n == 0 == n % devices), groups)
    changes = {"num_attention_heads": heads // groups * fewer}
    changes |= {"num_key_value_heads": fewer} if known.get("num_key_value_heads") else {}
    width = known.get("qk_nope_head_dim") or known.get("head_dim") or hidden // heads
    # A port may rely on heads that fill the hidden size, if the real ones do.
    fills = heads * width == hidden
    smaller = changes["num_attention_heads"] * width if fills else min(hidden, WIDTH * devices)
    return changes | {"hidden_size": smaller}


def _narrower(tower: Settings, devices: int) -> Settings:
    """Divide a tower's heads and widths by four, which keeps every ratio among them."""
    sizes = {k: v for k, v in tower.items() if type(v) is int and _TOWER_SIZE.fullmatch(k)}
    has_heads = any("heads" in key for key in sizes) and "hidden_size" in sizes
    if not has_heads or any(value % (4 * devices) for value in sizes.values()):
        return {}
    return {key: value // 4 for key, value in sizes.items()}


def _experts(known: Settings, devices: int) -> Settings:
    """A token keeps its number of experts, and the router its groups."""
    chosen, groups = known.get("num_experts_per_tok") or 1, known.get("n_group") or 1
    each = max(2, -(-2 * chosen // (known.get("topk_group") or groups)))
    step = groups * devices
    count = -(-max(min(LEAST_EXPERTS, 4 * chosen), groups * each) // step) * step
    return {key: min(known[key], count) for key in _EXPERTS if type(known.get(key)) is int}
