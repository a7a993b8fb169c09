"""serve_check's steps that drive a MAX model directly."""

from maxparity.runners.compiled import load_compiled
from maxparity.runners.options import ONE_DEVICE, STEPPED
from maxparity.runners.pipeline import uses_graph_capture
from maxparity.runners.tapping import tapping
from maxparity.stages.job import Job
from maxparity.stages.serve_check import state, stepping


def run(job: Job) -> None:
    candidate = job.plan.candidate
    model = load_compiled(candidate, STEPPED, job.widened)
    served = {
        "stop_ids": model.tokenizer.stop_ids(),
        "graph_capture": uses_graph_capture(candidate),
    }
    model.runtime = model.runtime.model_copy(update=served)
    failures = stepping.step(job, model).failures
    if not failures or job.plan.serve_url:
        state.ask_for(job, "serve")
    if failures and state.is_stock(job):
        stepping.amend(job, lambda _: {"control_fails": True, "control_detail": state.STOCK})
    elif any(failure.repeats for failure in failures):
        state.ask_for(job, "on_control")
    is_cured = all(any(option.cures for option in failure.options) for failure in failures)
    if model.runtime.devices > 1 and not is_cured:
        state.ask_for(job, "on_one_device")  # it costs a compile, so it comes last


def locate(job: Job) -> None:
    with tapping() as taps:
        stepping.locate(job, load_compiled(job.plan.candidate, STEPPED, job.widened, taps))


def on_one_device(job: Job) -> None:
    model = load_compiled(job.plan.candidate, STEPPED | ONE_DEVICE, job.widened)
    stepping.try_flag(job, model, "--devices=gpu:0")


def on_control(job: Job) -> None:
    try:
        model = load_compiled(job.control_with_flags, STEPPED, job.widened_control)
    except (ValueError, RuntimeError) as error:
        detail = f"The stock control does not load with these flags: {str(error)[:200]}"
        stepping.amend(job, lambda _: {"control_detail": detail})
    else:
        stepping.try_control(job, model)
