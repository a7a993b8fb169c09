"""The protocol: each stage, when a run takes it, and what it reads. The rules are made from this.

A condition that needs a result raises `Pending` until it is there, and Snakemake asks again.
"""

from functools import partial

from maxparity.pipeline.route import Route, Stage
from maxparity.pipeline.stages import (
    bisect,
    check_reference,
    compare,
    compare_baseline,
    dump_baseline,
    dump_max,
    dump_reference,
    isolate_op,
    max_check,
    preflight,
    validate_comparator,
)
from maxparity.pipeline.stages.serving import check_decoding, serve_check, step_reference
from maxparity.plan.settings.debug import CHECKS
from maxparity.records.base import RunnerName
from maxparity.records.evidence.serving import ServingResult
from maxparity.records.results import Comparison, Health, Validation

PORT = {"probes": "check_reference", "port": "preflight"}
REFERENCE = {"probes": "check_reference", "reference": "dump_reference"}
DUMPS = REFERENCE | {"candidate": "dump_max"}
COMPARED = DUMPS | {"comparison": "compare"}
COMPILED_DUMPS = REFERENCE | {
    "candidate": "dump_compiled",
    "traced": "dump_max",
    "traced_comparison": "compare",
}
COMPARED_COMPILED = COMPILED_DUMPS | {"comparison": "compare_compiled"}

# Is the port buildable, the reference sound, and the comparison able to fail?
GATE = [
    Stage("preflight", preflight.run, key=preflight.key, holds="candidate"),
    Stage("check_reference", check_reference.run, key=check_reference.key),
    Stage(
        "validate_comparator",
        validate_comparator.run,
        when=lambda route: route.settled.runner != "compiled" or route.settled.can_compile,
        after=["preflight"],
        key=partial(validate_comparator.key, "validate_comparator"),
        holds="candidate",
    ),
]

# Does the candidate agree at every site? If not, where and why?
LAYERS = [
    Stage(
        "dump_reference",
        dump_reference.run,
        # On a cluster it runs beside MAX's stages.
        when=lambda route: can_replay(route) and (route.submitted.on_cluster or is_open(route)),
        inputs={"probes": "check_reference"},
        key=dump_reference.key,
    ),
    Stage(
        "dump_max",
        dump_max.run,
        when=lambda route: is_open(route) and (can_replay(route) or not route.settled.traces),
        inputs=PORT,
        # A crash in the dump must not keep one of MAX's checks from running.
        after=lambda route: ["validate_comparator", *([] if traces(route) else route.plan.checks)],
        key=dump_max.key,
        holds="candidate",
    ),
    Stage(
        "compare",
        compare.run,
        when=lambda route: is_open(route) and can_replay(route),
        inputs=DUMPS,
        key=compare.key,
    ),
    Stage(
        "bisect",
        bisect.run,
        when=lambda route: has_faulty_layers(route, "compare"),
        inputs=COMPARED,
        holds="candidate",
    ),
]

# If it does, do its decoding, its compiled model and its server?
SERVING = [
    Stage(
        "step_reference",
        step_reference.run,
        when=lambda route: route.runs("check_decoding") or route.runs("serve_check"),
        inputs=REFERENCE,
        key=step_reference.key,
    ),
    Stage(
        "check_decoding",
        check_decoding.run,
        when=lambda route: traces(route) and has_right_layers(route, "compare"),
        inputs=COMPARED | {"stepped": "step_reference"},
        key=check_decoding.key,
        holds="candidate",
    ),
    Stage(
        "serve_check",
        serve_check.run,
        when=lambda route: _is_served(route),
        inputs=lambda route: _before_serving(route) | {"stepped": "step_reference"},
        key=serve_check.key,
        runner=lambda route: _served_by(route),
        holds="candidate",
        compiles=3,
    ),
]

# If the compiled model parts from its graph, or the user asks for its taps: at which op?
COMPILED = [
    Stage(
        "validate_compiled",
        validate_comparator.run,
        when=lambda route: _compiles_with_taps(route),
        after=["validate_comparator"],
        key=partial(validate_comparator.key, "validate_compiled"),
        runner="compiled",
        holds="candidate",
    ),
    *(
        Stage(
            check,
            max_check.run,
            when=partial(lambda name, route: name in route.settled.checks and _taps(route), check),
            inputs=PORT,
            after=lambda route: ["validate_compiled" if traces(route) else "validate_comparator"],
            key=dump_max.compiled_key,
            runner="compiled",
            holds="candidate",
            rule=f"under_{check}",
        )
        for check in CHECKS
    ),
    Stage(
        "dump_compiled",
        dump_max.run,
        when=lambda route: traces(route) and _taps(route),
        inputs=PORT,
        after=lambda route: ["validate_compiled", *route.plan.checks],
        key=dump_max.compiled_key,
        runner="compiled",
        holds="candidate",
    ),
    Stage(
        "compare_compiled",
        compare.run,
        when=lambda route: route.runs("dump_compiled") and can_replay(route),
        inputs=COMPILED_DUMPS,
        key=compare.key,
        runner="compiled",
    ),
    Stage(
        "bisect_compiled",
        bisect.run,
        when=lambda route: has_faulty_layers(route, "compare_compiled"),
        inputs=COMPARED_COMPILED,
        runner="compiled",
        holds="candidate",
    ),
    Stage(
        "isolate_op",
        isolate_op.run,
        when=lambda route: route.runs("bisect_compiled") and _parts_from_graph(route),
        inputs=COMPARED_COMPILED,
        runner="compiled",
        holds="candidate",
    ),
]

# Does it agree with a reference that is MAX itself, or stored tensors?
BASELINE = [
    Stage(
        "dump_baseline",
        dump_baseline.run,
        when=lambda route: bool(route.submitted.baseline) and _taps(route),
        inputs={"probes": "check_reference"},
        after=["validate_comparator"],
        key=dump_baseline.key,
        runner="compiled",
        holds="baseline",
    ),
    Stage(
        "compare_baseline",
        compare_baseline.run,
        when=lambda route: route.runs("dump_baseline"),
        inputs=lambda route: {
            "baseline": "dump_baseline",
            "candidate": "dump_compiled" if traces(route) else "dump_max",
            **(REFERENCE if can_replay(route) else {}),
        },
        key=compare.key,
        holds="workflow",
    ),
]

STAGES = [*GATE, *LAYERS, *SERVING, *COMPILED, *BASELINE]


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


def _parts_from_graph(route: Route) -> bool:
    return bool(route.result("compare_compiled", Comparison).parted)


def _taps(route: Route) -> bool:
    """Say whether a model really runs with taps: a PyTorch candidate, or a compiled one."""
    if not traces(route):
        return is_open(route)
    return route.runs("validate_compiled") and route.result("validate_compiled", Validation).passed


def _compiles_with_taps(route: Route) -> bool:
    """The traced graph is judged first, since that takes seconds."""
    if not (traces(route) and is_open(route)):
        return False
    if can_replay(route) and _judged(route, "compare") is None:
        return False
    if route.runs("check_decoding"):
        route.result("check_decoding", ServingResult)
    if _taps_come_first(route):
        return True
    return (
        route.runs("serve_check") and route.result("serve_check", ServingResult).verdict == "graph"
    )


def _taps_come_first(route: Route) -> bool:
    """Say whether a traced model is compiled with taps, whatever it does without them."""
    plan = route.settled
    if not plan.can_compile or plan.compile == "always":
        return plan.can_compile
    comparison = route.result("compare", Comparison)
    if comparison.is_at_fault:
        return bool(comparison.doubted)
    return bool(comparison.unknown_ops) and not comparison.unreached and _steps_rightly(route)


def _certifies(route: Route) -> bool:
    """Say whether a traced model is compiled without taps."""
    if _taps_come_first(route) or not route.settled.can_compile:
        return route.settled.can_compile
    return route.result("compare", Comparison).agrees and _steps_rightly(route)


def _steps_rightly(route: Route) -> bool:
    return route.result("check_decoding", ServingResult).verdict == "parity"


def _is_served(route: Route) -> bool:
    if not traces(route):
        return has_right_layers(route, "compare")
    if _judged(route, "compare") is None:
        return False
    if _taps_come_first(route):
        return has_right_layers(route, "compare_compiled") and not _keeps_fault(route)
    is_wanted = bool(route.plan.serve_url) or _certifies(route)
    return route.runs("check_decoding") and is_wanted


def _keeps_fault(route: Route) -> bool:
    traced, compiled = (route.result(s, Comparison) for s in ("compare", "compare_compiled"))
    excused = set(compiled.overruled)
    return traced.is_at_fault and any(fault.tap not in excused for fault in traced.faults)


def _before_serving(route: Route) -> dict[str, str]:
    if not traces(route):
        return COMPARED
    if _taps_come_first(route):
        return COMPARED_COMPILED
    return COMPARED | {"decoding": "check_decoding"}


def _served_by(route: Route) -> RunnerName:
    if not traces(route):
        return route.settled.runner
    return "compiled" if _certifies(route) else "traced"
