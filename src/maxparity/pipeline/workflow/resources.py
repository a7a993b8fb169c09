"""What a stage asks a cluster for."""

from collections.abc import Callable

from maxparity.pipeline.route import Route, Stage
from maxparity.plan.host.hardware import queued_type
from maxparity.records.base import RunnerName
from maxparity.records.plan import Candidate, ModelFiles, Plan
from maxparity.store.checkpoints.models import has_experts

Ask = Callable[[Route, Stage, int], int | str | None]  # the last argument is the attempt
ON_A_CLUSTER: dict[str, Ask] = {
    "mem_mb": lambda route, stage, n: memory_mb(route.plan, stage, n),
    "runtime": lambda route, stage, n: minutes(route.plan, stage, route.runner(stage.name), n),
    "cpus_per_task": lambda route, *_: cpus(route.plan),
    "gres": lambda route, stage, _: gres(route.plan, stage, route.runner(stage.name)),
    "slurm_extra": lambda route, stage, _: extra(route.plan, stage, route.runner(stage.name)),
    "slurm_partition": lambda route, stage, _: partition(
        route.plan, stage, route.runner(stage.name)
    ),
}


def runs_a_candidate(stage: Stage) -> bool:
    return stage.holds in ("candidate", "baseline")


def memory_mb(plan: Plan, stage: Stage, attempt: int) -> int:
    needed = 2500 + _of_reference(plan.reference.model) / 1e6
    if runs_a_candidate(stage):  # such a job also runs steps of the reference
        needed = max(needed, 5000 + _of_candidate(plan.candidate) / 1e6)
    return round(needed * 1.5 ** (attempt - 1))


def _of_reference(model: ModelFiles) -> float:
    """A block and the head are held in float64. The rest stays mapped, unless it is converted."""
    sizes = model.sizes
    held = sizes.parameters / max(sizes.layers, 1) + 2 * sizes.vocabulary * sizes.hidden
    loaded = sizes.parameters * (4 if model.stored_dtype == "float32" else 2)
    if scheme := model.quantization_config:  # a packed tensor counts as few values
        loaded = sizes.weight_bytes * (4 if "fp8" in str(scheme).lower() else 8)
    is_mapped = loaded <= 1.01 * sizes.weight_bytes and not has_experts(model)
    return 16 * held + (0 if is_mapped else loaded)


def _of_candidate(candidate: Candidate) -> float:
    """Weights pass through the host on their way to a GPU. Only a cast makes a copy that stays."""
    model, is_exact = candidate.model, candidate.backend == "torch" and candidate.needs_exact
    held_as = "float32" if is_exact else candidate.encoding
    if model.quantization_config or model.stored_dtype == held_as:
        return model.sizes.weight_bytes
    return model.sizes.weight_bytes + (4 if held_as == "float32" else 2) * model.sizes.parameters


def minutes(plan: Plan, stage: Stage, runner: RunnerName, attempt: int) -> int:
    billions = plan.candidate.model.sizes.parameters / 1e9
    compiles = 1 if runner == "traced" else stage.compiles
    base = 30 * compiles if runs_a_candidate(stage) else 20
    return round((base + 3 * billions) * 2.0 ** (attempt - 1))


def cpus(plan: Plan) -> int:
    return 2 if plan.candidate.model.sizes.parameters < 1e9 else 8


def gres(plan: Plan, stage: Stage, runner: RunnerName) -> str | None:
    request = _gpu_request(plan, stage, runner)
    return f"gpu:{request}" if request and "-" not in request else None


def extra(plan: Plan, stage: Stage, runner: RunnerName) -> str | None:
    """Snakemake's plugin takes no hyphen in --gres, and Slurm has a second option that does."""
    request = _gpu_request(plan, stage, runner)
    return f"--gpus-per-node={request}" if request and "-" in request else None


def partition(plan: Plan, stage: Stage, runner: RunnerName) -> str | None:
    return plan.config["gpu_partition"] if _gpu_request(plan, stage, runner) else None


def _gpu_request(plan: Plan, stage: Stage, runner: RunnerName) -> str | None:
    """Return the type and the count, as in `a100:2`, or None for a stage that needs no GPU."""
    reference, candidate = _gpus(plan.reference.devices), _gpus(plan.candidate.devices)
    count = {
        "workflow": 0,
        "reference": min(reference, 1),
        "baseline": reference,
        "candidate": max(0 if runner == "traced" else candidate, min(reference, 1)),
    }[stage.holds]
    named = [queued_type(plan.config["gpu_type"], plan.config["slurm_gpu_type"]), str(count)]
    return ":".join(filter(None, named)) if count else None


def _gpus(devices: str) -> int:
    return 0 if devices == "cpu" else devices.count(",") + 1
