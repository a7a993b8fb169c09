"""The contents of profile.json, and the costs that it sums."""

from typing import Literal

from pydantic import ConfigDict, Field

from maxparity.profile.peaks import Peak
from maxparity.records.base import Record
from maxparity.records.verdict import Source, VerdictName

COSTS = "costs.parquet"  # in the entry, with a row for each OpCost

Phase = Literal["prefill", "decode"]
PHASES: tuple[Phase, ...] = ("prefill", "decode")


class OpCost(Record):
    """One op, in one pass."""

    phase: Phase
    site: str = ""
    kind: str
    source: int
    operands: list[int]
    results: list[int]
    device: str  # of its first operand that an input can change
    to_host: bool  # it moves a value from a GPU to the CPU
    bits: int  # of that operand's values
    devices: int = 1  # that share its work
    shape: list[int]  # of its first result
    flops: int = 0
    masked_flops: int = 0  # those among them that an attention kernel may skip
    bytes: int = 0
    weight_bytes: int = 0  # those among them that are a matmul's weights
    rows: int = 0  # that a matmul multiplies by its weights
    is_counted: bool = True  # else only the values that enter and leave it are

    def least_seconds(self, peak: Peak) -> float:
        return peak.seconds(self.flops - self.masked_flops, self.bits, self.bytes) / self.devices


class SiteCost(Record):
    site: str
    phase: Phase
    tokens: int
    flops: int
    bytes: int
    least_seconds: float
    seconds: float | None = None
    uncounted: list[str] = []  # ops whose arithmetic and weights are missing from these figures


class LineCost(Record):
    source: Source
    phase: Phase
    sites: list[str]
    flops: int
    bytes: int
    least_seconds: float


class Slowness(Record):
    cause: str
    sites: list[str]
    source: Source | None
    detail: str
    fix: str
    lost_prefill_seconds: float  # estimated
    lost_decode_seconds: float


class Estimate(Record):
    sites: list[SiteCost] = []
    lines: list[LineCost] = []
    findings: list[Slowness] = []
    notes: list[str] = []


class KernelTime(Record):
    """One op of the compiled model, as the compiler fused it."""

    phase: Phase
    name: str
    site: str | None
    seconds: float


class Timing(Record):
    kernels: list[KernelTime]
    prefill_seconds: float  # of a whole pass, its Python included
    decode_seconds: float


class Latency(Record):
    """The medians of `max benchmark`, for one request at a time."""

    first_token_seconds: float
    between_tokens_seconds: float
    utilisation: list[float]  # the share of the time in which each GPU works


class GpuKernel(Record):
    name: str
    share: float  # of the GPU's time
    seconds: float
    runs: int


class ServerTiming(Record):
    latency: Latency | None = None
    kernels: list[GpuKernel] = []
    notes: list[str] = []


class Profile(Record):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    version: int = Field(default=1, alias="schema")
    verdict: VerdictName
    gpu: str  # that `least_seconds` is for
    sites: list[SiteCost]
    findings: list[Slowness]
    lines: list[LineCost]
    measured: Timing | None
    latency: Latency | None = None
    gpu_kernels: list[GpuKernel] = []
    notes: list[str]


def duration(seconds: float) -> str:
    units = (("s", 1), ("ms", 1e-3), ("µs", 1e-6))
    name, size = next((unit for unit in units if seconds >= 0.9995 * unit[1]), ("ns", 1e-9))
    return f"{seconds / size:.3g} {name}" if seconds < 999 else f"{seconds:.0f} s"
