"""The protocol: each stage, when a run takes it, and what it reads. The rules are made from it."""

from dataclasses import replace
from functools import partial

from maxparity.pipeline.conditions import (
    asks_for,
    can_replay,
    checks_kernels,
    compiles_with_taps,
    has_faulty_layers,
    has_right_layers,
    is_open,
    is_served,
    kernels_run_by,
    parts_from_graph,
    runs_with_taps,
    served_by,
    taps_come_first,
    traces,
)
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
    kernels,
    max_check,
    preflight,
    validate_comparator,
)
from maxparity.pipeline.stages.serving import check_decoding, serve_check, step_reference
from maxparity.plan.settings.debug import CHECKS

# Inputs that stages share: the name under which each reads an earlier stage's entry.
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
STEPPED = {"stepped": "step_reference"}


def _before_serving(route: Route) -> dict[str, str]:
    if not traces(route):
        return COMPARED | STEPPED
    if taps_come_first(route):
        return COMPARED_COMPILED | STEPPED
    return COMPARED | STEPPED | {"decoding": "check_decoding"}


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
        key=bisect.key,
        holds="candidate",
    ),
]

KERNELS = Stage(
    "kernels",
    kernels.run,
    when=checks_kernels,
    inputs={"port": "preflight"},
    after=["compare"],
    key=kernels.key,
    runner=kernels_run_by,
    holds="candidate",
    compiles=2,
)

# If it does, do its decoding, its kernels, its compiled model and its server?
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
        inputs=COMPARED | STEPPED,
        key=check_decoding.key,
        holds="candidate",
    ),
    KERNELS,
    Stage(
        "serve_check",
        serve_check.run,
        when=is_served,
        inputs=_before_serving,
        key=serve_check.key,
        runner=served_by,
        holds="candidate",
        compiles=3,
    ),
]

# If the compiled model parts from its graph, or the user asks for its taps: at which op?
COMPILED = [
    Stage(
        "validate_compiled",
        validate_comparator.run,
        when=compiles_with_taps,
        after=["validate_comparator"],
        key=partial(validate_comparator.key, "validate_compiled"),
        runner="compiled",
        holds="candidate",
    ),
    *(
        Stage(
            check,
            max_check.run,
            when=partial(asks_for, check),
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
        when=lambda route: traces(route) and runs_with_taps(route),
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
        when=parts_from_graph,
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
        when=lambda route: bool(route.submitted.baseline) and runs_with_taps(route),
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

# The target check_kernels needs no reference.
ONLY_KERNELS = [
    GATE[0],
    replace(
        KERNELS,
        when=traces,
        after=(),
        runner=lambda route: "traced" if route.settled.candidate.is_pretend else "compiled",
    ),
]
