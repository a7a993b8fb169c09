"""A family's checkpoint from another seed, and with other values in its config.

A patch that holds a number where the port should read a key is wrong on this one.
"""

import json
import re
from dataclasses import replace

from benchmarks.families import FAMILIES, VARIANTS, seeded
from benchmarks.mutations.family import Family

TURNED_OFF = ("norm_topk_prob", "truncate")  # MAX refuses some of them turned on
COUNTS = re.compile(r"window$|^num_experts_per_tok$|^original_max|scalar$|_scale$|chunk_size$")
KEPT = ("initializer_range", "partial_rotary_factor")
CANNOT_TIE = ("gpt_oss+v3", "deepseek_v2", "deepseek_v3", "deepseek_v3+dp_ep")
FIXES_HEAD_DIM = re.compile("mrope_section|kv_lora_rank|conv_L_cache")


def moved(family):
    name, folder = family.name.partition("+")[0], family.folder / "moved" / family.name
    text = (family.checkpoint / "config.json").read_text()
    config = json.loads(text).get("text_config") or json.loads(text)
    changes = {key: new for key, old in config.items() if (new := _moved(key, old)) != old}
    if not config.keys() & {"layer_types", "layers_block_type", "no_rope_layers"}:
        changes["num_hidden_layers"] = config["num_hidden_layers"] + 1
    if not FIXES_HEAD_DIM.search(text):
        changes["head_dim"] = 2 * config["head_dim"]
    if "tie_word_embeddings" in config and family.name not in CANNOT_TIE:
        changes["tie_word_embeddings"] = not config["tie_word_embeddings"]
    own = (FAMILIES | VARIANTS)[name].changed(**family.changes | changes)
    seeded(folder / "models" / name, replace(own, seed=1))
    return Family(family.name, folder, family.package)


def _moved(key, value):
    if isinstance(value, dict):
        return {name: _moved(name, own) for name, own in value.items()}
    if isinstance(value, bool):
        return value and key not in TURNED_OFF
    if isinstance(value, float) and key not in KEPT:
        return value * (30 if "eps" in key else 1.5)  # or an epsilon's change would hardly show
    if isinstance(value, int) and COUNTS.search(key):
        return value * 3 // 2
    return value
