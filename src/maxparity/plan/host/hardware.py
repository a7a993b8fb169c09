"""The devices of this host, and the environment variables that change MAX's arithmetic."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

UNSEEN = "not visible from the submitting host"

_RESULT_SETTING = re.compile(
    r"MODULAR_.*|MAX_SERVE_USE_.*|USE_EXPERIMENTAL_KERNELS|USE_FI_TOPK_KERNEL|.*BLASST.*"
    r"|ENABLE_PER_TENSOR_FP8_QUANTIZE|NVIDIA_TF32_OVERRIDE"
)
# Places, identities, secrets and reporting do not change a number.
_NEUTRAL_SETTING = re.compile(
    r".*(TELEMETRY|CRASH_REPORTING|SECRET|PASSWORD).*|.*_(HOME|DIR|PATH|ROOT|ID|TOKEN|KEY|PORT)"
)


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
