"""Pretend GPUs: host memory that calls itself a GPU, so that MAX traces its graph for one."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from max import driver
from max.dtype import DType
from max.graph import DeviceRef
from max.nn.comm import Signals

from maxparity.candidate.max_pipeline.internals import (
    LAUNCH_OF_ATTENTION,
    LAUNCH_OF_LATENT,
    NATIVE_PACKAGE,
    SIZES_LAUNCHES,
)
from maxparity.patching import Patches
from maxparity.records.plan import Target

_MEMORY = 1 << 44  # MAX must not refuse a model for its size: weights stay in the checkpoint
_own_to_device, _own_copy = DeviceRef.to_device, driver.batch_inplace_copy
_own_spread = driver.copy_pinned_to_destinations


class _Host(driver.CPU):  # type: ignore[misc]
    """The CPU that a graph names. Unlike that of a buffer, it is surely no pretend GPU."""

    def __eq__(self, other: object) -> bool:
        return getattr(other, "label", None) == "cpu"

    __hash__ = driver.CPU.__hash__


class _ExcludesPretendGpus(type):
    def __call__(cls, *arguments: Any) -> Any:
        return driver.CPU(*arguments)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, driver.CPU) and bool(value.is_host)


class _RealCpu(metaclass=_ExcludesPretendGpus):
    """ModuleV3 tells a CPU by its class, and takes float32 there by default."""


def _to_device(device: Any) -> Any:
    return _Host() if device.is_cpu() else _own_to_device(device)


def _wait_for(buffers: Sequence[Any]) -> None:
    """MAX frees a staging buffer after the first device's copy, when another's may not have run."""
    for buffer in buffers:
        buffer.stream.synchronize()


def _copy_and_wait(dsts: Sequence[Any], srcs: Sequence[Any]) -> None:
    _own_copy(dsts, srcs)
    _wait_for(dsts)


def _spread_and_wait(source: Any, destinations: Sequence[Any]) -> None:
    _own_spread(source, destinations)
    _wait_for(destinations)


@contextmanager
def pretending(target: Target, devices: str) -> Iterator[None]:
    """MAX's own virtual devices hold no memory, and make it skip the weights and the cache."""
    ids = [int(word) for word in devices.partition(":")[2].split(",") if word.isdigit()]
    gpu = _gpu_class(target)
    replacements = {
        "Accelerator": (driver.Accelerator, gpu),
        "batch_inplace_copy": (_own_copy, _copy_and_wait),
        "copy_pinned_to_destinations": (_own_spread, _spread_and_wait),
        "enable_all_peer_access": (driver.enable_all_peer_access, lambda: None),
        "is_virtual_device_mode": (driver.is_virtual_device_mode, lambda: False),
    }
    with Patches() as patches:
        driver.set_virtual_device_api(target.api)
        driver.set_virtual_device_target_arch(target.architecture)
        driver.set_virtual_device_count(max(ids, default=0) + 1)
        patches.callback(driver.set_virtual_device_count, 0)
        for name, (real, pretend) in replacements.items():
            patches.set_imported(name, real, pretend, _is_python_of_max)
        patches.set(Signals, "allocate", staticmethod(_signal_buffers))
        patches.set(DeviceRef, "to_device", _to_device)
        patches.set_imported(
            "CPU", driver.CPU, _RealCpu, lambda path, _: path.startswith("max.experimental.")
        )
        # These native functions size a kernel's launch, which the evaluator never reads.
        sizes = sys.modules[SIZES_LAUNCHES]
        patches.set(sizes, LAUNCH_OF_ATTENTION, lambda *_: 1)
        patches.set(sizes, LAUNCH_OF_LATENT, _latent_launch)
        yield


def _is_python_of_max(path: str, _: object) -> bool:
    return path.startswith("max.") and not path.startswith(NATIVE_PACKAGE)


def _latent_launch(batch: int, _cached: int, longest_prompt: int, *_: Any) -> tuple[int, int, int]:
    return batch, longest_prompt, 1


def _signal_buffers(devices: list[Any]) -> list[Any]:
    return [driver.Buffer.zeros((16,), DType.uint8) for _ in devices]


@cache
def _gpu_class(target: Target) -> type:
    class PretendGpu(driver.CPU):  # type: ignore[misc]
        label, api, architecture_name = "gpu", target.api, target.architecture
        is_host = False
        stats = {"free_memory": _MEMORY, "total_memory": _MEMORY}

        def __init__(self, id: int = 0) -> None:
            super().__init__()
            self._id = max(id, 0)

        @property
        def id(self) -> int:
            return self._id

        def __eq__(self, other: object) -> bool:
            """A buffer on it reports the CPU as its device, so it must equal that too."""
            return (
                other.id == self.id if isinstance(other, PretendGpu) else type(other) is driver.CPU
            )

        __hash__ = driver.CPU.__hash__

    return PretendGpu
