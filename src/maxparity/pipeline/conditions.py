"""What several stages' paths depend on. Each may raise `Pending`."""

from typing import TYPE_CHECKING

from maxparity.records.results import Comparison, Health, Validation
from maxparity.records.serving import ServingResult

if TYPE_CHECKING:
    from maxparity.pipeline.route import Route


def loads(route: "Route") -> bool:
    """Say whether transformers has the reference, so that there is something to replay."""
    return route.result("check_reference", Health).loads


def is_open(route: "Route") -> bool:
    """Say whether the reference and the comparator are sound."""
    if not route.runs("gate"):
        return False
    health = route.result("check_reference", Health)
    is_validated = route.result("validate_comparator", Validation).passed
    return is_validated and not health.problems and (health.loads or bool(route.plan.baseline))


def judged(route: "Route", stage: str) -> Comparison | None:
    """Return that comparison, if the run makes it and it has a noise floor to go by."""
    if not route.runs(stage):
        return None
    comparison = route.result(stage, Comparison)
    return None if route.plan.candidate.unemulated else comparison


def has_right_layers(route: "Route", stage: str) -> bool:
    return (comparison := judged(route, stage)) is not None and not comparison.is_at_fault


def has_faulty_layers(route: "Route", stage: str) -> bool:
    return (comparison := judged(route, stage)) is not None and comparison.is_at_fault


def is_tapped(route: "Route") -> bool:
    """Say whether a model really runs with taps: a PyTorch candidate, or a compiled one."""
    if not route.settled.traces:
        return is_open(route)
    return route.runs("validate_compiled") and route.result("validate_compiled", Validation).passed


def taps_come_first(route: "Route") -> bool:
    """Say whether a traced model is compiled with taps, whatever it does without them."""
    plan = route.settled
    if not plan.can_compile or plan.compile == "always":
        return plan.can_compile
    comparison = route.result("compare", Comparison)
    if comparison.is_at_fault:
        return bool(comparison.doubted)
    return bool(comparison.unknown_ops) and not comparison.unreached and _steps_rightly(route)


def certifies(route: "Route") -> bool:
    """Say whether a traced model is compiled without taps."""
    if taps_come_first(route) or not route.settled.can_compile:
        return route.settled.can_compile
    return route.result("compare", Comparison).agrees and _steps_rightly(route)


def _steps_rightly(route: "Route") -> bool:
    return route.result("check_decoding", ServingResult).verdict == "parity"
