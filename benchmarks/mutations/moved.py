"""A family's checkpoint from another seed, and with other values in its config.

A patch that holds a number where the port should read a key is wrong on this one.
"""

import json
import re
from dataclasses import replace

from benchmarks.families import FAMILIES, VARIANTS, seeded
from benchmarks.mutations.family import Family

FLAGS = ("norm_topk_prob", "truncate")
COUNTS = re.compile(r"window$|^num_experts_per_tok$|^original_max|scalar$|_scale$|chunk_size$")
KEPT = ("initializer_range", "partial_rotary_factor")


def moved(family):
    name, folder = family.name.partition("+")[0], family.folder / "moved"
    config = json.loads((family.checkpoint / "config.json").read_text())
    config = config.get("text_config", config)
    changes = {key: new for key, old in config.items() if (new := _moved(key, old)) != old}
    own = (FAMILIES | VARIANTS)[name].changed(**family.changes | changes)
    seeded(folder / "models" / name, replace(own, seed=1))
    return Family(family.name, folder, family.package)


def _moved(key, value):
    if isinstance(value, dict):
        return {name: _moved(name, own) for name, own in value.items()}
    if isinstance(value, bool):
        return not value if key in FLAGS else value
    if isinstance(value, float) and key not in KEPT:
        return value * (30 if "eps" in key else 1.5)  # or an epsilon's change would hardly show
    if isinstance(value, int) and COUNTS.search(key):
        return value * 3 // 2
    return value
