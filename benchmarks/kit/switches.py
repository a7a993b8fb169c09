"""The switches of the switchable ports, as arrays. MAX binds them as weights, so one compile
serves every setting."""

from fnmatch import fnmatch

import numpy as np

POSITIONS = 1024  # the default max_length, which the decode checks reach
ACTIVATIONS = ["silu", "gelu", "gelu_tanh", "relu"]
GATINGS = ["gate", "up", "ungated"]
FAR = 1e9


def chosen(spec, module):
    """Return the case's switches for the module of that name."""
    found = {}
    for pattern, switches in spec.get("switches", {}).items():
        if fnmatch(module, pattern):
            found |= switches
    return found


def _scalars(defaults, switches):
    return {name: np.float32([switches.get(name, value)]) for name, value in defaults.items()}


def norm(config, switches):
    defaults = {"eps": config.rms_norm_eps, "centre": 0, "offset": 0, "across_heads": 0, "power": 0}
    return _scalars(defaults, switches)


def block(config, switches):
    return _scalars({"multiplier": 1, "parallel": 0, "stream": 1}, switches)


def model(config, switches):
    return _scalars({"embedding": 1, "logit_scale": 1, "softcap": FAR}, switches)


def mlp(config, switches):
    picks = {switches.get("activation", "silu"): 1, switches.get("gating", "gate"): 1}
    return _scalars(dict.fromkeys(ACTIVATIONS + GATINGS, 0) | {"limit": FAR}, switches | picks)


def attention(config, switches, layer):
    heads, groups, size = config.num_attention_heads, config.num_key_value_heads, config.head_dim
    slides = getattr(config, "layer_types", None) and "sliding" in config.layer_types[layer]
    defaults = {
        "scale": size**-0.5,
        "nearest": 0,
        "window": config.sliding_window if slides else FAR,
        "chunk": FAR,
        "softcap": FAR,
        "sink": -FAR,
        "clip": FAR,
        "slope": 0,
    }
    order = np.arange(heads)
    owner = order % groups if switches.get("tiled") else order // (heads // groups)
    arrays = _scalars(defaults, switches) | {"kv_of_head": np.eye(groups)[owner]}
    return {k: np.float32(v) for k, v in (arrays | _rope(config, switches)).items()}


def _rope(config, switches):
    rope, size = config.rope_parameters, config.head_dim
    turning = switches.get("rotary_dims", size)
    half = np.arange(turning // 2)
    speed = float(switches.get("theta", rope["rope_theta"])) ** (-2 * half / max(turning, 1))
    if rope["rope_type"] == "linear" and not switches.get("unscaled"):
        speed = speed / rope["factor"]
    first, second = (
        (2 * half, 2 * half + 1) if switches.get("adjacent") else (half, half + len(half))
    )
    speeds, turn = np.zeros(size), np.zeros((size, size))
    speeds[first] = speeds[second] = speed
    turn[first, second], turn[second, first] = 1, -1
    positions = np.arange(POSITIONS, dtype=np.float64)
    if switches.get("bfloat16_positions"):
        positions[256:] = np.round(positions[256:] / 2) * 2
    query = np.outer(positions + switches.get("query_offset", 0), speeds)
    key = np.outer(positions, speeds)
    tables = {"q_cos": np.cos(query), "q_sin": np.sin(query), "k_cos": np.cos(key)}
    return tables | {"k_sin": np.sin(key), "turn": turn}
