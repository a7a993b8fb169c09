"""What a stage asks a cluster for."""

from maxparity.records.base import RunnerName
from maxparity.records.plan import Plan
from maxparity.stages.stage import Stage


def runs_a_candidate(stage: Stage) -> bool:
    return stage.holds in ("candidate", "baseline")


def memory_mb(plan: Plan, stage: Stage, attempt: int) -> int:
    sizes = plan.candidate.model.sizes
    if runs_a_candidate(stage):  # the checkpoint, a cast copy, the compiler
        needed = 5000 + (sizes.weight_bytes + 4 * sizes.parameters) / 1e6
    else:  # the checkpoint stays mapped; a block and the head are held in float64
        held = sizes.parameters / max(sizes.layers, 1) + 2 * sizes.vocabulary * sizes.hidden
        needed = 2500 + 16 * held / 1e6
    return round(needed * 1.5 ** (attempt - 1))


def minutes(plan: Plan, stage: Stage, runner: RunnerName, attempt: int) -> int:
    """A job that compiles has time for MAX's checks too, which may share its allocation."""
    billions = plan.candidate.model.sizes.parameters / 1e9
    compiles = 1 if runner == "traced" else stage.compiles + len(plan.checks)
    base = 30 * compiles if runs_a_candidate(stage) else 20
    return round((base + 3 * billions) * 2.0 ** (attempt - 1))


def cpus(plan: Plan) -> int:
    return 2 if plan.candidate.model.sizes.parameters < 1e9 else 8


def gres(plan: Plan, stage: Stage, runner: RunnerName) -> str | None:
    """Return Slurm's --gres, or None for a stage that needs no GPU."""
    reference, candidate = _gpus(plan.reference.devices), _gpus(plan.candidate.devices)
    count = {
        "workflow": 0,
        "reference": min(reference, 1),
        "baseline": reference,
        "candidate": max(0 if runner == "traced" else candidate, min(reference, 1)),
    }[stage.holds]
    named = ["gpu", plan.config.get("gpu_type"), str(count)]
    return ":".join(filter(None, named)) if count else None


def _gpus(devices: str) -> int:
    return 0 if devices == "cpu" else devices.count(",") + 1
