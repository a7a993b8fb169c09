"""The GPUs that a graph can be traced for."""

import re

from maxparity.records.plan import Target

# By a pattern that finds each in a `gpu_type`, or in what the host says of its own GPU.
_TARGETS = {
    "h100": Target(name="H100", api="cuda", architecture="sm_90a"),
    "h200": Target(name="H200", api="cuda", architecture="sm_90a"),
    "b200": Target(name="B200", api="cuda", architecture="sm_100a"),
    "a100": Target(name="A100", api="cuda", architecture="sm_80"),
    r"a10g?(?!\d)": Target(name="A10", api="cuda", architecture="sm_86"),
    r"l40?s?(?!\d)": Target(name="L4 or L40", api="cuda", architecture="sm_89"),
    "mi3[02][05]|gfx 9040": Target(name="MI300X", api="hip", architecture="gfx942"),
    "mi35[05]|gfx 9050": Target(name="MI355X", api="hip", architecture="gfx950"),
}
DEFAULT_TARGET = _TARGETS["h100"]


def find_target(gpu: str | None) -> Target | None:
    return next((t for name, t in _TARGETS.items() if re.search(name, (gpu or "").lower())), None)


def gpus_needed(devices: str) -> int:
    """Return how many GPUs a host must have for those ids to exist."""
    return 0 if devices == "cpu" else max(map(int, re.findall(r"\d+", devices)), default=0) + 1
