"""What each stage asks a cluster for."""

from maxparity.plan.debug import CHECKS
from maxparity.records.plan import Plan

# One job runs each group in a row, so that the user queues once for it.
CONSECUTIVE = ("preflight", "validate_comparator", *CHECKS, "dump_max")
CONSECUTIVE_COMPILED = ("validate_compiled", *CHECKS, "dump_compiled")
RUNS_CANDIDATE = (
    *CONSECUTIVE,
    *CONSECUTIVE_COMPILED,
    "check_decoding",
    "serve_check",
    "isolate_op",
)
_TRACED = ("preflight", "validate_comparator", "dump_max", "check_decoding")


def is_traced(plan: Plan, stage: str) -> bool:
    return plan.traces and (stage in _TRACED or not plan.can_compile)


def memory_mb(plan: Plan, stage: str, attempt: int) -> int:
    sizes = plan.candidate.model.sizes
    if stage in (*RUNS_CANDIDATE, "dump_baseline"):  # the checkpoint, a cast copy, the compiler
        needed = 5000 + (sizes.weight_bytes + 4 * sizes.parameters) / 1e6
    else:  # the checkpoint stays mapped; a block and the head are held in float64
        held = sizes.parameters / max(sizes.layers, 1) + 2 * sizes.vocabulary * sizes.hidden
        needed = 2500 + 16 * held / 1e6
    return round(needed * 1.5 ** (attempt - 1))


def minutes(plan: Plan, stage: str, attempt: int) -> int:
    billions = plan.candidate.model.sizes.parameters / 1e9
    first = "validate_compiled" if plan.traces else "preflight"
    compiles = {first: 2 + len(plan.checks), "serve_check": 3}.get(stage, 1)
    base = 30 * compiles if stage in (*RUNS_CANDIDATE, "dump_baseline") else 20
    return round((base + 3 * billions) * 2.0 ** (attempt - 1))


def cpus(plan: Plan) -> int:
    return 2 if plan.candidate.model.sizes.parameters < 1e9 else 8


def gres(plan: Plan, stage: str) -> str | None:
    """Return Slurm's --gres, or None for a stage that needs no GPU."""
    reference, candidate = _gpus(plan.reference.devices), _gpus(plan.candidate.devices)
    is_compiled = stage in RUNS_CANDIDATE and not is_traced(plan, stage)
    count = max(candidate, min(reference, 1)) if is_compiled else min(reference, 1)
    count = reference if stage == "dump_baseline" else count
    if not count or stage == "compare_baseline":
        return None
    return ":".join(filter(None, ["gpu", plan.config.get("gpu_type"), str(count)]))


def _gpus(devices: str) -> int:
    return 0 if devices == "cpu" else devices.count(",") + 1
