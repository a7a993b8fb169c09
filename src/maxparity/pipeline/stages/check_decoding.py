"""check_decoding: the port's own batch code and paged cache, around its evaluated graph."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from maxparity.candidate.options import ONE_DEVICE, batched
from maxparity.compare.match.cones import Cones
from maxparity.compare.match.sides import sides_of
from maxparity.diagnose.lines import Lines, as_source
from maxparity.errors import InputError
from maxparity.pipeline import conditions, keys
from maxparity.pipeline.job import Job
from maxparity.pipeline.stage import Stage, Step
from maxparity.pipeline.steps import embedding, long_context, state, stepping
from maxparity.pipeline.steps.seeded_control import write_control
from maxparity.records.base import Arithmetic, Record
from maxparity.records.coverage import Aspect, Reach
from maxparity.records.plan import Candidate, Plan
from maxparity.records.results import Comparison
from maxparity.records.serving import Runtime, Scenario, Served, ServingResult, Stepping, Subcheck
from maxparity.records.verdict import Finding
from maxparity.serving.conclusions import serving_result
from maxparity.serving.decoding.scenarios import RAGGED_SIZE, token_ids
from maxparity.serving.decoding.screen import first_stray
from maxparity.serving.decoding.stepper import Share, Stepper
from maxparity.store.layout import TOKENIZER
from maxparity.store.tables import read_records, read_result, write_result

if TYPE_CHECKING:
    from maxparity.candidate.traced.runner import TracedModel

_ON_CONTROL = "on_control"
# Layers, and parameters in them, that the evaluator has the time to take through every step.
_LAYER_BUDGET, _PARAMETER_BUDGET = 6, 20e6
# A port or a control that does not load in another way says nothing about the failure.
_DOES_NOT_LOAD = (InputError, ValueError, RuntimeError)
_ROUNDED_OUTSIDE = (
    "The port's 16-bit state leaves its graph between passes, where it is rounded, so decoding is "
    "held to the noise of 16 bits."
)
_SHARED = "The stock control fails in the same way, so the fault is MAX's or the evaluator's."


class _Arithmetic(Record):
    """How the port was last stepped, so that the control is stepped in the same way."""

    limits: Arithmetic
    exact: bool


def run(job: Job) -> None:
    if not state.generates(job):
        embedding.check_traced(job)
        return
    comparison = read_result(job.entries["compare"], Comparison)
    if unknown := [concern.what for concern in comparison.unknown_ops] or _step(job, comparison):
        state.save(job, _not_stepped(job.plan, unknown))
    long_context.play(job)


def _not_stepped(plan: Plan, unknown: list[str]) -> Stepping:
    """A compiled model that follows is stepped in the graph's place."""
    reason = f"The evaluator does not know {', '.join(unknown)}."
    aspects: list[Aspect] = [] if plan.can_compile else ["decoding", "batches"]
    detail = f"{reason} Run where the model can be compiled, with compile=auto."
    return Stepping(
        runtime=Runtime(max_length=plan.candidate.max_length),
        subchecks=[Subcheck(name="decoding", state="not run", detail=reason)],
        failures=[],
        reached=[
            Reach(aspect=aspect, state="unreached", detail=detail)
            for aspect in aspects
            if aspect not in plan.waived
        ],
    )


def on_control(job: Job) -> None:
    """A process of its own, as importing a port changes MAX's registry, and may patch MAX."""
    how = _Arithmetic.model_validate_json((job.scratch / _ON_CONTROL).read_bytes())
    with suppress(*_DOES_NOT_LOAD), _loaded(job.control_with_flags, job.widened_control) as control:
        control.state.exact = how.exact
        stepping.try_control(job, control, how.limits)
    shared = {"control_fails": None, "control_detail": _SHARED}
    stepping.amend(job, lambda failure: dict(shared) if failure.control_fails else {})


def conclude(job: Job) -> None:
    if not state.generates(job):
        return
    stepped = state.load_stepping(job)
    (served,) = read_records(job.entries["dump_max"] / TOKENIZER, Served)
    result = serving_result(stepped.subchecks, stepped.failures, served, stepped.reached)
    write_result(job.folder, _with_lines(job, result))


@contextmanager
def _loaded(
    candidate: Candidate, widened: Path, more: Mapping[str, Any] | None = None
) -> Iterator["TracedModel"]:
    """Preflight has verified the ops, unless other options may bring others."""
    from maxparity.candidate.traced.pages import room_for
    from maxparity.candidate.traced.runner import load_traced

    options = {**batched(candidate), **(more or {})}
    with room_for(RAGGED_SIZE), load_traced(candidate, options, widened, not more) as model:
        yield model


def _step(job: Job, comparison: Comparison) -> list[str]:
    """Leave the outcome in the stage's state, or name the ops that keep it from being known."""
    with _loaded(job.plan.candidate, job.widened) as model:
        stepped, arithmetic = _both_ways(job, model, is_sharp=not comparison.rounding)
        if unknown := model.unknown_kinds:  # such as in a graph that only decoding runs
            return unknown
        if stepped.failures:
            stepping.locate(job, model, arithmetic)
    if any(failure.repeats for failure in stepped.failures):
        _attribute(job, stepped, _Arithmetic(limits=arithmetic, exact=model.state.exact))
    return []


def _both_ways(job: Job, model: "TracedModel", is_sharp: bool) -> tuple[Stepping, Arithmetic]:
    """Also return the arithmetic whose limits the last run was held to."""
    from maxparity.candidate.traced.storing import has_narrow_values

    own = job.plan.candidate.arithmetic
    arithmetic: Arithmetic = "float32" if is_sharp else own
    stepper = _stepper(job, model, arithmetic)
    stepped = stepper.run()
    if stepped.failures and model.state.losses.seen and arithmetic != own:
        arithmetic, stepper = own, _stepper(job, model, own)
        stepped = stepper.run()
        if not stepped.failures:
            rounded = Reach(aspect="decoding", state="passed", detail=_ROUNDED_OUTSIDE)
            stepped = stepped.model_copy(update={"reached": [*stepped.reached, rounded]})
    if not stepped.failures and has_narrow_values(model) and "decoding" not in job.plan.waived:
        expected = job.expected(own)
        if arithmetic == "float32":  # the exact run has decided, so noise leaves nothing open
            expected.ceiling = math.inf
        model.state.exact, arithmetic = False, own
        stepper = Stepper(model, job.probes, expected)
        declared = stepper.run(only=["incremental_decode"])
        (subcheck,) = declared.subchecks
        subchecks = [
            *stepped.subchecks,
            subcheck.model_copy(update={"name": f"{subcheck.name}, as declared"}),
        ]
        reached = stepped.reached + [row for row in declared.reached if row.state != "passed"]
        stepped = declared.model_copy(update={"subchecks": subchecks, "reached": reached})
    return stepping.keep(job, stepper, stepped), arithmetic


def _stepper(job: Job, model: "TracedModel", arithmetic: Arithmetic) -> Stepper:
    from maxparity.candidate.traced.first_blocks import first_blocks

    expected, ids = job.expected(arithmetic), token_ids(job.probes, model.runtime.max_length)

    def screen(scenario: Scenario) -> int | None:
        with first_blocks(model):
            return first_stray(model, scenario, ids, expected)

    return Stepper(model, job.probes, expected, job.plan.waived, _share(job.plan), screen)


def _share(plan: Plan) -> Share:
    """The graph takes what its budget allows, if a compiled model follows to take the rest."""
    sizes = plan.candidate.model.sizes
    in_layers = sizes.parameters - sizes.vocabulary * sizes.hidden
    cost = max(1, sizes.layers / _LAYER_BUDGET, in_layers / _PARAMETER_BUDGET)
    return Share(1 / cost, 1 / cost) if plan.can_compile else Share()


def _attribute(job: Job, stepped: Stepping, how: _Arithmetic) -> None:
    is_cured = all(any(option.cures for option in f.options) for f in stepped.failures)
    if stepped.runtime.devices > 1 and not is_cured:
        with (
            suppress(*_DOES_NOT_LOAD),
            _loaded(job.plan.candidate, job.widened, ONE_DEVICE) as model,
        ):
            model.state.exact = how.exact
            stepping.try_flag(job, model, "--devices=gpu:0", how.limits)
    if state.is_stock(job):
        stepping.amend(job, lambda _: state.STOCK)
    else:
        (job.scratch / _ON_CONTROL).write_text(how.model_dump_json(), encoding="utf-8")


def _with_lines(job: Job, serving: ServingResult) -> ServingResult:
    dump = job.entries["dump_max"]
    if not any(finding.sites for finding in serving.findings):
        return serving
    sides = sides_of(job.entries["dump_reference"], dump, "float32", job.plan.alignment)
    lines = Lines(dump, Cones(dump, sides.replayed), sides)

    def placed(finding: Finding) -> Finding:
        row = lines.call(finding.sites[0], []) if finding.sites else None
        return finding.model_copy(update={"source": as_source(row)})

    return serving.model_copy(update={"findings": list(map(placed, serving.findings))})


def _key(plan: Plan) -> dict[str, Any]:
    own = {"share": _share(plan), "compiles": plan.can_compile, "waived": sorted(plan.waived)}
    return keys.of_control(plan, "traced") | own


STAGE = Stage(
    name="check_decoding",
    module=__name__,
    steps=[
        Step("candidate", run),
        Step("workflow", write_control, when=_ON_CONTROL),
        Step("candidate", on_control, when=_ON_CONTROL),
        Step("reference", long_context.replay, when=long_context.REPLAY),
        Step("workflow", conclude),
    ],
    when=lambda route: route.settled.traces and conditions.has_right_layers(route, "compare"),
    reads=lambda _: ["compare", "step_reference"],
    key=lambda route: _key(route.settled),
    holds="candidate",
    is_checkpoint=True,
)
