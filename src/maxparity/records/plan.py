"""The plan: everything about a run that is resolved before any stage starts."""

from pathlib import Path
from typing import Any, Literal

from maxparity.records.base import FORMAT, Arithmetic, Backend, Compile, Record, RunnerName
from maxparity.records.coverage import Aspect
from maxparity.records.probes import Prompt

# Part of MAX's graph, so it must not follow the prompts: that would cost a compile for each.
DEFAULT_MAX_LENGTH = 1024


GoalName = Literal["verdict", "config_sweep", "profile", "check_kernels"]
Granularity = Literal["none", "tensor", "row", "block"]


class Sizes(Record):
    """What estimates of disk, memory and time rest on."""

    weight_bytes: int = 0
    parameters: int = 0
    layers: int = 0
    hidden: int = 0
    intermediate: int = 0
    vocabulary: int = 0
    kv_heads: int = 0

    def fits_in_float32(self, memory_bytes: int) -> bool:
        """The weights are loaded from 16 bits, so each takes six bytes."""
        return 6 * self.parameters <= memory_bytes


class ModelFiles(Record):
    """A checkpoint on disk, with its config and tokenizer."""

    name: str
    commit: str | None
    path: Path
    files: dict[str, str]  # name -> SHA-256
    stored_dtype: str
    own_dtype: str  # what its config asks for
    max_positions: int | None
    sliding_window: int | None
    trust_remote_code: bool = False
    quantization_config: dict[str, Any] | None = None
    sizes: Sizes = Sizes()
    task: str = "decoder"
    day: str | None = None  # on which it was resolved, if its chat template prints the date
    part: str | None = None  # what stands in for the model, if it is not checked whole

    @property
    def default_max_length(self) -> int:
        return min(DEFAULT_MAX_LENGTH, self.max_positions or DEFAULT_MAX_LENGTH)


class Environment(Record):
    """The interpreter that runs one side."""

    python: Path
    versions: dict[str, str]
    sources: dict[str, str]  # package -> digest of its Python files, which people patch in place
    packages: dict[str, str] = {}  # all that are installed, for the record
    paths: list[Path] = []  # where it looks for modules


class Port(Record):
    """A snapshot of the user's code."""

    source: Path
    snapshot: Path
    digest: str


class Quantisation(Record):
    """How a candidate is quantised. A row is an output channel of a weight, or a token."""

    weights: Granularity = "row"
    activations: Granularity = "row"
    block: int = 128
    format: Literal["fp8", "nvfp4", "int8"] = "fp8"  # of activations. Weights round to fp8 only
    kv_cache: bool = False
    ignore: list[str] = []  # modules left unquantised, beside the embedding, head and routers


class Reference(Record):
    model: ModelFiles
    environment: Environment
    attention: str
    devices: str
    quantisation: Quantisation | None = None  # the candidate's, for the run at its arithmetic
    bound: ModelFiles | None = None  # the candidate's quantised checkpoint, if it is not `model`
    changed: dict[str, str] = {}  # as a candidate's, for the model's own Python code


class Target(Record):
    """The GPU that a graph is traced for."""

    name: str
    api: str
    architecture: str
    is_guess: bool = False  # the user named none that we know


def first_gpu(devices: str) -> int:
    number = devices.partition(":")[2].partition(",")[0]
    return int(number) if number.isdigit() else 0


class Candidate(Record):
    backend: Backend
    model: ModelFiles
    environment: Environment
    devices: str
    encoding: str
    arithmetic: Arithmetic
    max_length: int
    port: Port | None = None
    max_args: dict[str, Any] = {}
    max_arg_files: dict[str, str] = {}  # option -> digest of the file that it names
    attention: str | None = None
    debug: dict[str, str] = {}  # option of MODULAR_DEBUG -> its value, empty for a switch
    quantisation: Quantisation | None = None
    unemulated: str | None = None  # a scheme for which no noise floor can be measured
    target: Target | None = None  # of a MAX candidate on GPUs
    is_pretend: bool = False  # this host lacks those GPUs, so nothing can be compiled for them
    changed: dict[str, str] = {}  # what its code reads, where that differs from when it first did
    fits_in_float32: bool = True  # the host can hold it whole, as PyTorch's exact run must

    @property
    def device_count(self) -> int:
        return self.devices.count(",") + 1

    @property
    def has_real_gpus(self) -> bool:
        return bool(self.target) and not self.is_pretend

    @property
    def plain_encoding(self) -> str:
        """The encoding of whatever is not quantised."""
        return "float32" if self.arithmetic == "tf32" else self.arithmetic

    @property
    def needs_exact(self) -> bool:
        """Say whether it is held to float32's noise as well as to its own."""
        can_widen = self.backend == "max" or (self.fits_in_float32 and not self.quantisation)
        return self.arithmetic != "float32" and can_widen


class Baseline(Record):
    """A trusted reference other than the Hugging Face model: MAX itself, or stored tensors."""

    name: str
    run: Candidate | None = None
    path: Path | None = None
    digest: str | None = None  # of what lies at `path`


class Plan(Record):
    format: int = FORMAT  # of its entries
    config: dict[str, Any]
    reference: Reference
    candidate: Candidate
    control: ModelFiles | None  # None if the seeded one serves throughout
    prompts: list[Prompt]
    filler_probes: dict[str, int]  # name -> tokens of generated prompt
    check_text: bool
    hardware: dict[str, str]
    settings: dict[str, str]  # environment variables that change MAX's results
    threads: dict[str, str]  # the user's own *_NUM_THREADS
    code: dict[str, str]  # a stage's module -> digest of the source that it runs
    out: Path
    store: Path
    fresh: bool
    run_id: str
    checks: list[str] = []  # the stages that run the port under one of MAX's own checks
    serve_url: str | None = None
    serve_timeout: int
    search_seconds: int = 0
    alignment: dict[str, str] = {}
    baseline: Baseline | None = None
    on_cluster: bool = False
    warnings: list[str] = []
    compile: Compile
    choices: list[Candidate]  # what preflight tries, in order; one becomes the candidate
    has_named_control: bool
    untraced: str | None = None  # why a MAX candidate's graph cannot be traced
    unused_debug: dict[str, str] = {}  # inherited options that nothing compiled will meet
    page_size: int  # of the KV cache, as far as the options tell
    all_rows: bool
    goal: GoalName  # a profile comes with a verdict, and the others with none
    waived: list[Aspect] = []

    @property
    def traces(self) -> bool:
        return self.candidate.backend == "max" and not self.untraced

    @property
    def runner(self) -> RunnerName:
        """What makes the first dump of the candidate."""
        if self.candidate.backend == "torch":
            return "torch"
        return "traced" if self.traces else "compiled"

    @property
    def can_compile(self) -> bool:
        is_max = self.candidate.backend == "max"
        return is_max and self.compile != "never" and not self.candidate.is_pretend

    def control_for(self, runner: RunnerName) -> ModelFiles | None:
        """Return None for the seeded control, which is small and suits any number of devices."""
        return self.control if runner != "traced" or self.has_named_control else None

    def model_of(self, side: str) -> Reference | Candidate | None:
        """Return what the steps of that side run, or None for the workflow's own steps."""
        sides: dict[str, Reference | Candidate] = {
            "reference": self.reference,
            "candidate": self.candidate,
        }
        return self.baseline.run if self.baseline and side == "baseline" else sides.get(side)

    def environment(self, side: str) -> Environment | None:
        return found.environment if (found := self.model_of(side)) else None


class Finished(Record):
    """What a verdict was reached from."""

    plan: Plan
    keys: dict[str, str]  # stage -> key
