"""This host's devices, the GPUs that can be traced for, and the variables that steer MAX."""

import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from maxparity.errors import InputError
from maxparity.records.plan import Candidate, Target

UNSEEN = "not visible from the submitting host"

_RESULT_SETTING = re.compile(
    r"MODULAR_.*|MAX_SERVE_USE_.*|USE_EXPERIMENTAL_KERNELS|USE_FI_TOPK_KERNEL|.*BLASST.*"
    r"|ENABLE_PER_TENSOR_FP8_QUANTIZE|NVIDIA_TF32_OVERRIDE"
)
# Places, identities, secrets and reporting do not change a number.
_NEUTRAL_SETTING = re.compile(
    r".*(TELEMETRY|CRASH_REPORTING|SECRET|PASSWORD).*|.*_(HOME|DIR|PATH|ROOT|ID|TOKEN|KEY|PORT)"
)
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


@dataclass(frozen=True)
class Host:
    """Where a run's stages will be, as far as the machine that plans it can tell."""

    gpu: str | None  # as its driver names it, or on a cluster the user
    target: Target | None  # None unless that GPU, or the one to pretend, is known
    on_cluster: bool

    @property
    def is_amd(self) -> bool:
        if self.target:
            return self.target.api == "hip"
        return (self.gpu or "").lower().startswith(("amd", "mi"))

    @property
    def default_devices(self) -> str:
        return "gpu" if self.gpu else "cpu"

    def describe(self, uses_gpu: bool) -> dict[str, str]:
        cpu = platform.machine() if self.on_cluster else describe_cpu()
        return {"cpu": cpu, "gpu": self.gpu or UNSEEN} if uses_gpu else {"cpu": cpu}

    def with_target(self, candidate: Candidate) -> Candidate:
        """Say which GPU a MAX candidate is traced for, and whether the host only pretends it."""
        if candidate.backend != "max" or candidate.devices == "cpu":
            return candidate
        present, devices = count_gpus(), candidate.devices
        if devices == "gpu:all":
            if not present:
                raise InputError(
                    "devices is 'gpu:all', and this host has no GPU. Say how many to pretend, such "
                    "as devices=gpu:0,1."
                )
            devices = "gpu:" + ",".join(map(str, range(present)))
        highest = max(map(int, re.findall(r"\d+", devices)), default=0)
        changes = {
            "devices": devices,
            "target": self.target or DEFAULT_TARGET.model_copy(update={"is_guess": True}),
            "is_pretend": not self.on_cluster and highest >= present,
        }
        return candidate.model_copy(update=changes)


def find_host(gpu_type: str | None, on_cluster: bool) -> Host:
    gpu = gpu_type if on_cluster else describe_gpu()
    return Host(gpu, find_target(gpu_type or gpu), on_cluster)


def result_settings() -> dict[str, str]:
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if _RESULT_SETTING.fullmatch(name) and not _NEUTRAL_SETTING.fullmatch(name)
        if name != "MODULAR_DEBUG"  # the candidate's `debug` holds it
    }


def describe_cpu() -> str:
    """Name the architecture and its widest vectors, which set the order of every sum."""
    info = Path("/proc/cpuinfo")
    flags = set(info.read_text().split()) if info.exists() else set()
    widest = [flag for flag in ("avx512f", "avx2", "sve") if flag in flags][:1]
    return " ".join([platform.machine(), *widest])


def memory_bytes() -> int:
    """Return the host's memory, or its container's if that is less."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else ""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(total, int(text)) if text.isdigit() else total


def describe_gpu() -> str | None:
    """Name the first GPU and its driver, without loading a framework."""
    return next(iter(_installed_gpus()), None) if _visible_gpus() != [] else None


def count_gpus() -> int:
    if not describe_gpu():
        return 0
    return len(_visible_gpus() or _installed_gpus()) or 1


def _visible_gpus() -> list[str] | None:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return None if listed is None else [n for n in listed.split(",") if n not in ("", "-1")]


def _installed_gpus() -> list[str]:
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True, check=False)
        if answer.returncode == 0 and answer.stdout.strip():
            return [f"nvidia: {line.strip()}" for line in answer.stdout.strip().splitlines()]
    nodes = sorted(Path("/sys/class/kfd/kfd/topology/nodes").glob("*/properties"))
    targets = (re.search(r"gfx_target_version ([1-9]\d*)", node.read_text()) for node in nodes)
    return [f"amd: gfx {target[1]}, {platform.release()}" for target in targets if target]


def find_target(gpu: str | None) -> Target | None:
    return next((t for name, t in _TARGETS.items() if re.search(name, (gpu or "").lower())), None)
