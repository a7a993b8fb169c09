"""serve_check: the untapped model that really runs, stepped directly and then behind a server."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any

from maxparity.candidate.interface import Runner
from maxparity.candidate.opening import open_runner
from maxparity.candidate.options import ONE_DEVICE, batched
from maxparity.errors import InputError, raise_if_out_of_memory
from maxparity.pipeline import conditions, keys
from maxparity.pipeline.job import Job
from maxparity.pipeline.stage import Stage, Step
from maxparity.pipeline.steps import embedding, live_server, long_context, state, stepping
from maxparity.pipeline.steps.seeded_control import write_control
from maxparity.records.base import RunnerName
from maxparity.records.coverage import WAIVED
from maxparity.records.results import Comparison
from maxparity.records.serving import Runtime, Served, Stepping, Subcheck
from maxparity.serving.conclusions import serving_result
from maxparity.store.tables import write_result

if TYPE_CHECKING:
    from maxparity.pipeline.route import Route

WIDENED = (
    "MAX's ModuleV3 loader does not cast 16-bit weights to float32, so MAX ran an exact float32 "
    "copy of the checkpoint. To serve the original at float32, cast in the weight adapter."
)
YOUR_SERVER = (
    "The server at serve_url was judged by its answers alone. The layers and the decode state "
    "were checked on this run's own copy of the port."
)


def begin(job: Job) -> None:
    """Where nothing can be compiled, only the server at serve_url is left to check."""
    if not state.generates(job):
        state.ask_for(job, embedding.SERVE)
        if job.runner != "traced":
            state.ask_for(job, embedding.RUN)
        return
    write_control(job)
    if job.runner == "traced":
        runtime = Runtime(max_length=job.plan.candidate.max_length)
        state.save(job, Stepping(runtime=runtime, subchecks=[], failures=[]))
        _ask_for_server(job)
    else:
        state.ask_for(job, "step")


def step(job: Job) -> None:
    with _opened(job) as model:
        failures = stepping.step(job, model).failures
    long_context.play(job)
    if job.runner == "torch":
        return
    if not failures or job.plan.serve_url:
        _ask_for_server(job)
    if state.is_stock(job):
        stepping.amend(job, lambda _: state.STOCK)
    elif any(failure.repeats for failure in failures):
        state.ask_for(job, "on_control")
    is_cured = all(any(option.cures for option in failure.options) for failure in failures)
    if model.runtime.devices > 1 and not is_cured:
        state.ask_for(job, "on_one_device")  # it costs a compile, so it comes last


def locate(job: Job) -> None:
    with _opened(job, is_tapped=True) as model:
        stepping.locate(job, model)


def on_one_device(job: Job) -> None:
    """MAX refuses a model that one device cannot hold, which says nothing about the failure."""
    with (
        suppress(InputError, ValueError, RuntimeError),
        _opened(job, ONE_DEVICE) as model,
    ):
        stepping.try_flag(job, model, "--devices=gpu:0")


def on_control(job: Job) -> None:
    control = job.control_with_flags
    try:
        with open_runner(job.runner, control, batched(control), job.widened_control) as model:
            stepping.try_control(job, model)
    except (ValueError, RuntimeError) as error:
        raise_if_out_of_memory()
        detail = f"The stock control does not run with these flags: {str(error)[:200]}"
        stepping.amend(job, lambda _: {"control_detail": detail})


def _opened(
    job: Job, more: Mapping[str, Any] | None = None, is_tapped: bool = False
) -> AbstractContextManager[Runner]:
    options = {**batched(job.plan.candidate), **(more or {})}
    return open_runner(job.runner, job.plan.candidate, options, job.widened, is_tapped)


def _ask_for_server(job: Job) -> None:
    if "server" not in job.plan.waived:
        state.ask_for(job, "serve")


def conclude(job: Job) -> None:
    stepped, served = state.load_stepping(job), state.load_served(job)
    if served is None:
        reason = "It is checked once the model decodes rightly."
        if job.runner == "torch":
            reason = "A torch candidate has no server: its tokenizer and template go unchecked."
        elif "server" in job.plan.waived:
            reason = WAIVED
        subcheck = Subcheck(name="max serve", state="not run", detail=reason)
        served = Served(subchecks=[subcheck], mismatches=[], notes=[])
    notes = {WIDENED: job.widened.exists(), YOUR_SERVER: bool(job.plan.serve_url)}
    result = serving_result(stepped.subchecks, stepped.failures, served, stepped.reached)
    more = [note for note, applies in notes.items() if applies]
    write_result(job.folder, result.model_copy(update={"notes": result.notes + more}))


def _when(route: "Route") -> bool:
    if not route.settled.traces:
        return conditions.has_right_layers(route, "compare")
    if conditions.judged(route, "compare") is None:
        return False
    if conditions.taps_come_first(route):
        return conditions.has_right_layers(route, "compare_compiled") and not _keeps_fault(route)
    is_wanted = bool(route.plan.serve_url) or conditions.certifies(route)
    return route.runs("check_decoding") and is_wanted


def _keeps_fault(route: "Route") -> bool:
    traced, compiled = (route.result(s, Comparison) for s in ("compare", "compare_compiled"))
    excused = set(compiled.overruled)
    return traced.is_at_fault and any(fault.tap not in excused for fault in traced.faults)


def _reads(route: "Route") -> list[str]:
    if not route.settled.traces:
        return ["step_reference", "compare"]
    is_tapped = conditions.taps_come_first(route)
    return ["step_reference", "compare_compiled" if is_tapped else "check_decoding"]


def _runner(route: "Route") -> RunnerName:
    if not route.settled.traces:
        return route.settled.runner
    return "compiled" if conditions.certifies(route) else "traced"


def _key(route: "Route") -> dict[str, Any]:
    """Nothing tells when another's server has changed, so its result is never reused."""
    plan = route.settled
    own = {"run": plan.serve_url and plan.run_id, "waived": sorted(plan.waived)}
    return keys.of_control(plan, _runner(route)) | own


STAGE = Stage(
    name="serve_check",
    module=__name__,
    steps=[
        Step("workflow", begin),
        Step("candidate", embedding.check_running, when=embedding.RUN),
        Step("workflow", embedding.check_server, when=embedding.SERVE),
        Step("candidate", step, when="step"),
        Step("candidate", locate, when="locate"),
        Step("candidate", on_one_device, when="on_one_device"),
        Step("candidate", on_control, when="on_control"),
        Step("reference", long_context.replay, when=long_context.REPLAY),
        Step("workflow", live_server.check_server, when="serve"),
        Step("reference", live_server.make_control_probes, when="control_probes"),
        Step("workflow", live_server.serve_control, when="serve_control"),
        Step("workflow", conclude),
    ],
    when=_when,
    reads=_reads,
    key=_key,
    runner=_runner,
    holds="candidate",
    compiles=3,
    is_checkpoint=True,
)
