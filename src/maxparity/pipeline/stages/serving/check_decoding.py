"""check_decoding: the port's own batch code and paged cache, around its evaluated graph."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from maxparity.candidate.options import ONE_DEVICE, batched
from maxparity.compare.match.cones import Cones
from maxparity.compare.match.sides import sides_of
from maxparity.diagnose.lines import Lines, as_source
from maxparity.errors import InputError
from maxparity.pipeline import control, keys
from maxparity.pipeline.job import Job
from maxparity.pipeline.route import Route
from maxparity.pipeline.stages.serving import embedding, long_context, stepping
from maxparity.pipeline.stages.serving.expected import expected_of
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.base import Arithmetic
from maxparity.records.coverage import Aspect, Reach
from maxparity.records.long_context import FarPlay
from maxparity.records.plan import Candidate, Plan
from maxparity.records.serving import Runtime, Scenario, Served, ServingResult, Stepping, Subcheck
from maxparity.records.verdict import Finding
from maxparity.serving.conclusions import serving_result
from maxparity.serving.decoding.scenarios import RAGGED_SIZE, token_ids
from maxparity.serving.decoding.screen import first_stray
from maxparity.serving.decoding.stepper import Share, Stepper
from maxparity.store.dumps.slices import write_slices
from maxparity.store.layout import TOKENIZER
from maxparity.store.tables import read_records, write_result

if TYPE_CHECKING:
    from maxparity.candidate.traced.runner import TracedModel

# Layers, and parameters in them, that the evaluator has the time to take through every step.
_LAYER_BUDGET, _PARAMETER_BUDGET = 6, 20e6
# A port or a control that does not load in another way says nothing about the failure.
_DOES_NOT_LOAD = (InputError, ValueError, RuntimeError)
_ROUNDED_OUTSIDE = (
    "The port's 16-bit state leaves its graph between passes, where it is rounded, so decoding is "
    "held to the noise of 16 bits."
)
_SHARED = "The stock control fails in the same way, so the fault is MAX's or the evaluator's."


class _Arithmetic(NamedTuple):
    """How the port was last stepped, so that the control is stepped in the same way."""

    limits: Arithmetic
    exact: bool


def run(job: Job, workers: Workers) -> None:
    if job.generates:
        result = _check(job, workers)
    else:
        result = workers.candidate.call(embedding.check_traced, job)
    write_result(job.folder, _with_lines(job, result))


def _check(job: Job, workers: Workers) -> ServingResult:
    stepped, how, far = workers.candidate.call(_decode, job)
    if how and control.is_stock(job):
        stepped = stepping.amended(stepped, lambda _: control.STOCK)
    elif how:
        stepped = workers.candidate.call(_on_control, job, stepped, control.with_flags(job), how)
    if far:
        stepped = workers.reference.call(long_context.replay, job, stepped, far)
    (served,) = read_records(job.inputs["candidate"] / TOKENIZER, Served)
    return serving_result(stepped.subchecks, stepped.failures, served, stepped.reached)


def _decode(job: Job) -> tuple[Stepping, _Arithmetic | None, FarPlay | None]:
    """Also return how to step the control, if a failure repeats, and what is left to replay."""
    stepped, how = _step(job)
    if how and stepping.is_worth_one_device(stepped):
        stepped = _on_one_device(job, stepped, how)
    stepped, far = long_context.play(job, stepped)
    return stepped, how, far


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


def _on_one_device(job: Job, stepped: Stepping, how: _Arithmetic) -> Stepping:
    with suppress(*_DOES_NOT_LOAD), _loaded(job.plan.candidate, job.widened, ONE_DEVICE) as model:
        model.state.exact = how.exact
        stepped = stepping.try_flag(job, model, stepped, "--devices=gpu:0", how.limits)
    return stepped


def _on_control(job: Job, stepped: Stepping, stock: Candidate, how: _Arithmetic) -> Stepping:
    with suppress(*_DOES_NOT_LOAD), _loaded(stock, job.widened_control) as model:
        model.state.exact = how.exact
        stepped = stepping.try_control(job, model, stepped, stock, how.limits)
    shared = {"control_fails": None, "control_detail": _SHARED}
    return stepping.amended(stepped, lambda failure: shared if failure.control_fails else {})


@contextmanager
def _loaded(
    candidate: Candidate, widened: Path, more: Mapping[str, Any] | None = None
) -> Iterator["TracedModel"]:
    """Preflight has verified the ops, unless other options may bring others."""
    from maxparity.candidate.traced.allocation import room_for
    from maxparity.candidate.traced.runner import load_traced

    options = {**batched(candidate), **(more or {})}
    with room_for(RAGGED_SIZE), load_traced(candidate, options, widened, not more) as model:
        yield model


def _step(job: Job) -> tuple[Stepping, _Arithmetic | None]:
    comparison = job.comparison
    if comparison.unknown_ops:
        return _not_stepped(job.plan, [concern.what for concern in comparison.unknown_ops]), None
    with _loaded(job.plan.candidate, job.widened) as model:
        stepped, arithmetic = _both_ways(job, model, is_sharp=not comparison.rounding)
        if model.unknown_kinds:  # such as in a graph that only decoding runs
            return _not_stepped(job.plan, model.unknown_kinds), None
        if stepped.failures:
            stepped = stepping.locate(job, model, stepped, arithmetic)
    repeats = any(failure.repeats for failure in stepped.failures)
    return stepped, _Arithmetic(arithmetic, model.state.exact) if repeats else None


def _both_ways(job: Job, model: "TracedModel", is_sharp: bool) -> tuple[Stepping, Arithmetic]:
    """Also return the arithmetic whose limits the last run was held to."""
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
    if (
        not stepped.failures
        and model.tracer.has_narrow_values
        and "decoding" not in job.plan.waived
    ):
        expected = expected_of(job, own)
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
    write_slices(job.folder, stepper.figures.slices)
    return stepped, arithmetic


def _stepper(job: Job, model: "TracedModel", arithmetic: Arithmetic) -> Stepper:
    from maxparity.candidate.traced.first_blocks import first_blocks

    expected, ids = expected_of(job, arithmetic), token_ids(job.probes, model.runtime.max_length)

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


def _with_lines(job: Job, serving: ServingResult) -> ServingResult:
    dump = job.inputs["candidate"]
    if not any(finding.sites for finding in serving.findings):
        return serving
    sides = sides_of(job.inputs["reference"], dump, "float32", job.plan.alignment)
    lines = Lines(dump, Cones(dump, sides.replayed), sides)

    def placed(finding: Finding) -> Finding:
        row = lines.call(finding.sites[0], []) if finding.sites else None
        return finding.model_copy(update={"source": as_source(row)})

    return serving.model_copy(update={"findings": list(map(placed, serving.findings))})


def key(route: Route) -> dict[str, Any]:
    plan = route.settled
    own = {"share": _share(plan), "compiles": plan.can_compile, "waived": sorted(plan.waived)}
    return keys.of_control(plan, "traced") | own
