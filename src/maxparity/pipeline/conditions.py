"""What the protocol's choices depend on.

A condition that needs a result raises `Pending` until it is there, and Snakemake asks again.
"""

from maxparity.pipeline.route import Route
from maxparity.records.base import RunnerName
from maxparity.records.evidence.serving import ServingResult
from maxparity.records.kernels import KernelsResult
from maxparity.records.results import Comparison, Health, Validation


def traces(route: Route) -> bool:
    return route.settled.traces


def can_replay(route: Route) -> bool:
    """Say whether transformers has the reference, and it is sound."""
    health = route.result("check_reference", Health)
    return health.loads and not health.problems


def is_open(route: Route) -> bool:
    """Say whether the run passes the gate: the reference and the comparator are sound."""
    if not route.runs("validate_comparator"):
        return False
    health = route.result("check_reference", Health)
    is_validated = route.result("validate_comparator", Validation).passed
    return is_validated and not health.problems and (health.loads or bool(route.plan.baseline))


def has_right_layers(route: Route, stage: str) -> bool:
    return (comparison := _judged(route, stage)) is not None and not comparison.is_at_fault


def has_faulty_layers(route: Route, stage: str) -> bool:
    return (comparison := _judged(route, stage)) is not None and comparison.is_at_fault


def _judged(route: Route, stage: str) -> Comparison | None:
    """Return that comparison, if the run makes it and it has a noise floor to go by."""
    if not route.runs(stage):
        return None
    comparison = route.result(stage, Comparison)
    return None if route.plan.candidate.unemulated else comparison


def parts_from_graph(route: Route) -> bool:
    """Say whether the compiled model is wrong where its evaluated graph is right."""
    if not route.runs("bisect_compiled"):
        return False
    return bool(route.result("compare_compiled", Comparison).parted)


def asks_for(check: str, route: Route) -> bool:
    return check in route.settled.checks and runs_with_taps(route)


def runs_with_taps(route: Route) -> bool:
    """Say whether a model really runs with taps: a PyTorch candidate, or a compiled one."""
    if not traces(route):
        return is_open(route)
    return route.runs("validate_compiled") and route.result("validate_compiled", Validation).passed


def compiles_with_taps(route: Route) -> bool:
    """The traced graph is judged first, since that takes seconds."""
    if not (traces(route) and is_open(route)):
        return False
    if can_replay(route) and _judged(route, "compare") is None:
        return False
    if route.runs("check_decoding"):
        route.result("check_decoding", ServingResult)
    if taps_come_first(route):
        return not (route.runs("kernels") and route.result("kernels", KernelsResult).is_refused)
    return (
        route.runs("serve_check") and route.result("serve_check", ServingResult).verdict == "graph"
    )


def taps_come_first(route: Route) -> bool:
    """Say whether a traced model is compiled with taps, whatever it does without them."""
    plan = route.settled
    if not plan.can_compile or plan.compile == "always":
        return plan.can_compile
    comparison = route.result("compare", Comparison)
    if comparison.is_at_fault:
        return bool(comparison.doubted)
    return bool(comparison.unknown_ops) and not comparison.wrong_weights and _steps_rightly(route)


def checks_kernels(route: Route) -> bool:
    """Say whether the layers agree, or a compile may yet show that they do."""
    if not traces(route) or "kernels" in route.plan.waived:
        return False
    if (comparison := _judged(route, "compare")) is None:
        return False
    is_in_doubt = route.settled.can_compile and len(comparison.doubted) == len(comparison.faults)
    return is_in_doubt or not comparison.is_at_fault


def kernels_run_by(route: Route) -> RunnerName:
    """They run only on the way to a certificate. Otherwise they are only compiled."""
    return "compiled" if _deserves_a_compile(route) else "traced"


def _certifies(route: Route) -> bool:
    """Say whether a traced model is compiled without taps."""
    if not _deserves_a_compile(route):
        return False
    if not route.runs("kernels"):
        return True
    kernels = route.result("kernels", KernelsResult)
    return not (kernels.is_refused if taps_come_first(route) else kernels.has_fault)


def _deserves_a_compile(route: Route) -> bool:
    if taps_come_first(route) or not route.settled.can_compile:
        return route.settled.can_compile
    return route.result("compare", Comparison).agrees and _steps_rightly(route)


def _steps_rightly(route: Route) -> bool:
    return route.result("check_decoding", ServingResult).verdict == "parity"


def is_served(route: Route) -> bool:
    if not traces(route):
        return has_right_layers(route, "compare")
    if _judged(route, "compare") is None:
        return False
    if taps_come_first(route):
        return has_right_layers(route, "compare_compiled") and not _keeps_fault(route)
    is_wanted = bool(route.plan.serve_url) or _certifies(route)
    return route.runs("check_decoding") and is_wanted


def _keeps_fault(route: Route) -> bool:
    traced, compiled = (route.result(s, Comparison) for s in ("compare", "compare_compiled"))
    excused = set(compiled.overruled)
    return traced.is_at_fault and any(fault.tap not in excused for fault in traced.faults)


def served_by(route: Route) -> RunnerName:
    if not traces(route):
        return route.settled.runner
    return "compiled" if _certifies(route) else "traced"
