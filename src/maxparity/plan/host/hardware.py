"""This host's devices, and the variables that steer MAX."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from maxparity.errors import InputError
from maxparity.plan.host import gpus
from maxparity.plan.settings.config import Config
from maxparity.records.plan import Candidate, Target, first_gpu

UNSEEN = "not visible from the submitting host"

_RESULT_SETTING = re.compile(
    r"MODULAR_.*|MAX_SERVE_USE_.*|USE_EXPERIMENTAL_KERNELS|USE_FI_TOPK_KERNEL|.*BLASST.*"
    r"|ENABLE_PER_TENSOR_FP8_QUANTIZE|NVIDIA_TF32_OVERRIDE"
)
# Places, identities, secrets and reporting do not change a number.
_NEUTRAL_SETTING = re.compile(
    r".*(TELEMETRY|CRASH_REPORTING|SECRET|PASSWORD).*|.*_(HOME|DIR|PATH|ROOT|ID|TOKEN|KEY|PORT)"
)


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
        present, devices = len(gpus.visible_gpus()), candidate.devices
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
            "target": self.target or gpus.DEFAULT_TARGET.model_copy(update={"is_guess": True}),
            "is_pretend": not self.on_cluster and highest >= present,
        }
        return candidate.model_copy(update=changes)


def find_host(config: Config, on_cluster: bool) -> Host:
    """Its GPU is the first of `devices`. If the host lacks that, its own first is the model."""
    if on_cluster:
        gpu = config.gpu_type or queued_type(config.gpu_type, config.slurm_gpu_type)
    else:
        visible = gpus.visible_gpus()
        gpu = next(iter(visible[first_gpu(config.devices or "") :] or visible), None)
    return Host(gpu, gpus.find_target(config.gpu_type or gpu), on_cluster)


def queued_type(gpu_type: str | None, slurm_gpu_type: str | None) -> str | None:
    """Return the type to ask Slurm for, or None if any will do."""
    return None if (slurm_gpu_type or "").lower() == "any" else slurm_gpu_type or gpu_type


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
