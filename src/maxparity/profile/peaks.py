"""The highest rates of each GPU, from its data sheet. Float32 is TF32 where there is one."""

import re

from maxparity.records.base import Record
from maxparity.records.plan import Plan


class Peak(Record):
    """What a GPU's maker says that it can do at most."""

    name: str
    teraflops: dict[int, float]  # by the bits of a matmul's operands, without sparsity
    terabytes: float  # a second, from and to its memory

    def seconds(self, flops: float, bits: int, moved: float) -> float:
        rate = self.teraflops[min(self.teraflops, key=lambda known: abs(known - bits))]
        return max(flops / rate, moved / self.terabytes) / 1e12


def _peak(name: str, terabytes: float, *teraflops: float) -> Peak:
    rates = dict(zip((32, 16, 8, 4), teraflops, strict=False))
    return Peak(name=name, teraflops=rates, terabytes=terabytes)


_PEAKS = {
    "h100": _peak("H100", 3.35, 495, 989, 1979),
    "h200": _peak("H200", 4.8, 495, 989, 1979),
    "b200": _peak("B200", 8.0, 1125, 2250, 4500, 9000),
    r"a100(?!\d)": _peak("A100", 2.039, 156, 312, 624),
    r"a10g?(?!\d)": _peak("A10", 0.6, 62.5, 125, 250),
    "l40s": _peak("L40S", 0.864, 183, 362, 733),
    "l40": _peak("L40", 0.864, 90.5, 181, 362),
    r"l4(?!\d)": _peak("L4", 0.3, 60, 121, 242),
    "mi325": _peak("MI325X", 6.0, 654, 1307, 2615),
    "mi300|gfx942": _peak("MI300X", 5.3, 654, 1307, 2615),
    "mi35[05]|gfx950": _peak("MI355X", 8.0, 157, 2517, 5033, 10066),
}
DEFAULT_PEAK = _PEAKS["h100"]


def find_peak(plan: Plan) -> Peak | None:
    gpu = (plan.config.get("gpu_type") or plan.hardware.get("gpu") or "").lower()
    return next((peak for name, peak in _PEAKS.items() if re.search(name, gpu)), None)
