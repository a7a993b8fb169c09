"""check_decoding: the port's own batch code and paged cache, around its evaluated graph."""

from contextlib import suppress
from typing import TYPE_CHECKING

from maxparity.compare.cones import Cones
from maxparity.compare.sides import sides_of
from maxparity.diagnose.lines import Lines, as_source
from maxparity.diagnose.serving.conclusions import serving_result
from maxparity.diagnose.serving.stepper import Decodes, Stepper
from maxparity.errors import InputError
from maxparity.records.base import Arithmetic, Record
from maxparity.records.plan import Plan
from maxparity.records.results import Comparison
from maxparity.records.serving import Failure, Served, ServingResult, Stepping, Subcheck
from maxparity.records.verdict import Finding
from maxparity.runners.options import ONE_DEVICE, STEPPED
from maxparity.stages import conditions, keys
from maxparity.stages.job import Job
from maxparity.stages.stage import Stage, Step
from maxparity.stages.steps import embedding, state, stepping
from maxparity.stages.steps.seeded_control import write_control
from maxparity.store.layout import TOKENIZER
from maxparity.store.tables import read_records, read_result, write_result

if TYPE_CHECKING:
    from maxparity.runners.traced.evaluated import TracedModel

_ON_CONTROL = "on_control"
_LONG_DECODE_LAYERS, _LONG_DECODE_PARAMETERS = 6, 20e6  # past either, it would take minutes
# A port or a control that does not load in another way says nothing about the failure.
_DOES_NOT_LOAD = (InputError, ValueError, RuntimeError)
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
        reason = f"The evaluator does not know {', '.join(unknown)}."
        _conclude(job, [Subcheck(name="decoding", state="not run", detail=reason)], [])
    elif not (job.scratch / _ON_CONTROL).exists():
        stepped = state.load_stepping(job)
        _conclude(job, stepped.subchecks, stepped.failures)


def on_control(job: Job) -> None:
    """A process of its own, as importing a port changes MAX's registry, and may patch MAX."""
    from maxparity.runners.traced.evaluated import load_traced

    how = _Arithmetic.model_validate_json((job.scratch / _ON_CONTROL).read_bytes())
    with (
        suppress(*_DOES_NOT_LOAD),
        load_traced(
            job.control_with_flags, STEPPED, job.widened_control, is_verified=True
        ) as control,
    ):
        control.state.exact = how.exact
        stepping.try_control(job, control, how.limits)
    shared = {"control_fails": None, "control_detail": _SHARED}
    stepping.amend(job, lambda failure: dict(shared) if failure.control_fails else {})
    stepped = state.load_stepping(job)
    _conclude(job, stepped.subchecks, stepped.failures)


def _conclude(job: Job, subchecks: list[Subcheck], failures: list[Failure]) -> None:
    (served,) = read_records(job.entries["dump_max"] / TOKENIZER, Served)
    write_result(job.folder, _with_lines(job, serving_result(subchecks, failures, served)))


def _step(job: Job, comparison: Comparison) -> list[str]:
    """Leave the outcome in the stage's state, or name the ops that keep it from being known."""
    from maxparity.runners.traced.evaluated import load_traced

    candidate = job.plan.candidate
    with load_traced(candidate, STEPPED, job.widened, is_verified=True) as model:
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
    from maxparity.runners.traced.storing import has_narrow_values

    own = job.plan.candidate.arithmetic
    arithmetic: Arithmetic = "float32" if is_sharp else own
    decodes = _decodes(job.plan)
    stepper = Stepper(model, job.probes, job.expected(arithmetic), decodes)
    stepped = stepper.run()
    if stepped.failures and model.state.losses.seen and arithmetic != own:
        # The port keeps 16-bit state outside its graph, which no evaluation can widen.
        arithmetic, stepper = own, Stepper(model, job.probes, job.expected(own), decodes)
        stepped = stepper.run()
    if not stepped.failures and has_narrow_values(model):
        model.state.exact, arithmetic = False, own
        stepper = Stepper(model, job.probes, job.expected(own))
        declared = stepper.run(only=["incremental_decode"])
        (subcheck,) = declared.subchecks
        subchecks = [
            *stepped.subchecks,
            subcheck.model_copy(update={"name": f"{subcheck.name}, as declared"}),
        ]
        stepped = declared.model_copy(update={"subchecks": subchecks})
    return stepping.keep(job, stepper, stepped), arithmetic


def _decodes(plan: Plan) -> Decodes:
    sizes = plan.candidate.model.sizes
    in_layers = sizes.parameters - sizes.vocabulary * sizes.hidden
    if sizes.layers <= _LONG_DECODE_LAYERS and in_layers <= _LONG_DECODE_PARAMETERS:
        return "both"
    return "neither" if plan.can_compile else "short"


def _attribute(job: Job, stepped: Stepping, how: _Arithmetic) -> None:
    from maxparity.runners.traced.evaluated import load_traced

    is_cured = all(any(option.cures for option in f.options) for f in stepped.failures)
    if stepped.runtime.devices > 1 and not is_cured:
        with (
            suppress(*_DOES_NOT_LOAD),
            load_traced(job.plan.candidate, STEPPED | ONE_DEVICE, job.widened) as model,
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


STAGE = Stage(
    name="check_decoding",
    module=__name__,
    steps=[
        Step("candidate", run),
        Step("workflow", write_control, when=_ON_CONTROL),
        Step("candidate", on_control, when=_ON_CONTROL),
    ],
    when=lambda route: route.settled.traces and conditions.has_right_layers(route, "compare"),
    reads=lambda _: ["compare", "step_reference"],
    key=lambda route: (
        keys.of_control(route.settled, "traced") | {"decodes": _decodes(route.settled)}
    ),
    holds="candidate",
    is_checkpoint=True,
)
