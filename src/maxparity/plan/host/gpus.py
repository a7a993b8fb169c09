"""The GPUs that this host has, and those that a graph can be traced for."""

import os
import platform
import re
import shutil
import subprocess
from itertools import takewhile
from pathlib import Path

from maxparity.records.plan import Target

_AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_ARCHITECTURE = re.compile(r"\b(sm_\d+[af]?|gfx[\da-f]+)\b")
# By a pattern that finds each in a `gpu_type`, or in what the host says of its own GPU.
_TARGETS = {
    "h100": Target(name="H100", api="cuda", architecture="sm_90a"),
    "h200": Target(name="H200", api="cuda", architecture="sm_90a"),
    "b200": Target(name="B200", api="cuda", architecture="sm_100a"),
    "b300": Target(name="B300", api="cuda", architecture="sm_103a"),
    r"rtx\W?_?(50[6-9]0|pro)": Target(name="Blackwell RTX", api="cuda", architecture="sm_120a"),
    r"a100(?!\d)": Target(name="A100", api="cuda", architecture="sm_80"),
    r"a10g?(?!\d)": Target(name="A10", api="cuda", architecture="sm_86"),
    r"l40?s?(?!\d)": Target(name="L4 or L40", api="cuda", architecture="sm_89"),
    "mi3[02][05]|gfx942": Target(name="MI300X", api="hip", architecture="gfx942"),
    "mi35[05]|gfx950": Target(name="MI355X", api="hip", architecture="gfx950"),
}
DEFAULT_TARGET = _TARGETS["h100"]


def find_target(gpu: str | None) -> Target | None:
    """An architecture that the text states counts for more than a name."""
    text = (gpu or "").lower()
    named = next((target for name, target in _TARGETS.items() if re.search(name, text)), None)
    stated = _ARCHITECTURE.search(text)
    if not stated or (named and named.architecture == stated[0]):
        return named
    api = "hip" if stated[0].startswith("gfx") else "cuda"
    return Target(name=f"{stated[0]} GPU", api=api, architecture=stated[0])


def visible_gpus() -> list[str]:
    """Describe each GPU, in the order in which `devices` numbers them. No framework is loaded."""
    if found := _nvidia_gpus():
        return list(_chosen(found, "CUDA_VISIBLE_DEVICES").values())
    found = _chosen(_amd_gpus(), "ROCR_VISIBLE_DEVICES")
    variable = "HIP" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA"
    return list(_chosen(found, f"{variable}_VISIBLE_DEVICES").values())


def _chosen(gpus: dict[str, str], variable: str) -> dict[str, str]:
    """The variable lists numbers or the starts of ids. A driver stops at one that names no GPU."""
    if variable not in os.environ:
        return gpus

    def described(word: str) -> str | None:
        if word.startswith("MIG-"):  # a slice, which does not say of which GPU
            return next(iter(gpus.values()), None)
        own = (
            description
            for number, (uuid, description) in enumerate(gpus.items())
            if word == str(number) or (word.startswith("GPU-") and uuid.startswith(word))
        )
        return next(own, None)

    words = takewhile(described, map(str.strip, os.environ[variable].split(",")))
    return {word: str(described(word)) for word in words}


def _nvidia_gpus() -> dict[str, str]:
    if not shutil.which("nvidia-smi"):
        return {}
    fields = "--query-gpu=uuid,name,driver_version,compute_cap"
    query = ["nvidia-smi", fields, "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    gpus = {}
    for uuid, name, major, minor in re.findall(r"^(\S+), (.+), (\d+)\.(\d)$", answer, re.MULTILINE):
        suffix = "a" if int(major) >= 9 else ""  # MAX uses each such GPU's own instructions
        gpus[uuid] = f"nvidia: {name}, sm_{major}{minor}{suffix}"
    return gpus


def _amd_gpus() -> dict[str, str]:
    """A node's version has two decimal digits for each of gfx942's last two. A CPU's is 0."""
    gpus = {}
    for path in sorted(_AMD_NODES.glob("*/properties"), key=lambda path: int(path.parent.name)):
        node = dict(re.findall(r"(\w+) (\d+)", path.read_text()))
        if version := int(node.get("gfx_target_version", 0)):
            name = f"gfx{version // 10_000}{version // 100 % 100:x}{version % 100:x}"
            uuid = int(node.get("unique_id", 0)) or int(path.parent.name)
            gpus[f"GPU-{uuid:016x}"] = f"amd: {name}, {platform.release()}"
    return gpus
