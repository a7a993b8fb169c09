"""serve_check: the untapped model that really runs, stepped directly and then behind a server."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

from maxparity.candidate.interface import Runner
from maxparity.candidate.opening import open_runner
from maxparity.candidate.options import ONE_DEVICE, batched
from maxparity.errors import InputError, raise_if_out_of_memory
from maxparity.pipeline import control, keys
from maxparity.pipeline.job import Job
from maxparity.pipeline.route import Route
from maxparity.pipeline.stages.serving import embedding, live_server, long_context, stepping
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.coverage import WAIVED
from maxparity.records.long_context import FarPlay
from maxparity.records.plan import Candidate
from maxparity.records.serving import Runtime, Served, ServingResult, Stepping, Subcheck
from maxparity.serving.conclusions import serving_result
from maxparity.store.tables import write_result

WIDENED = (
    "MAX's ModuleV3 loader does not cast 16-bit weights to float32, so MAX ran an exact float32 "
    "copy of the checkpoint. To serve the original at float32, cast in the weight adapter."
)
NO_SERVER = "A torch candidate has no server: its tokenizer and template go unchecked."
YOUR_SERVER = (
    "The server at serve_url was judged by its answers alone. The layers and the decode state "
    "were checked on this run's own copy of the port."
)


def run(job: Job, workers: Workers) -> None:
    check = _check_decoder if job.generates else _check_encoder
    write_result(job.folder, check(job, workers))


def _check_encoder(job: Job, workers: Workers) -> ServingResult:
    own = None if job.runner == "traced" else workers.candidate.call(embedding.check_running, job)
    if own and (job.runner == "torch" or (own.findings and not job.plan.serve_url)):
        return own
    return workers.workflow.call(embedding.check_server, job, own)


def _check_decoder(job: Job, workers: Workers) -> ServingResult:
    plan, far = job.plan, None
    if job.runner == "traced":  # nothing can be compiled, so only the server at serve_url is left
        runtime = Runtime(max_length=plan.candidate.max_length)
        stepped = Stepping(runtime=runtime, subchecks=[], failures=[])
    else:
        stepped, far = workers.candidate.call(_step, job)
    decodes_rightly = not stepped.failures
    if not decodes_rightly:
        stepped = _follow_up(job, workers, stepped)
    if far:
        stepped = workers.reference.call(long_context.replay, job, stepped, far)

    if job.runner == "torch":
        served = _not_served(NO_SERVER)
    elif "server" in plan.waived:
        served = _not_served(WAIVED)
    elif decodes_rightly or plan.serve_url:
        served = _check_server(job, workers, stepped.runtime)
    else:
        served = _not_served("It is checked once the model decodes rightly.")
    notes = {WIDENED: job.widened.exists(), YOUR_SERVER: bool(plan.serve_url)}
    result = serving_result(stepped.subchecks, stepped.failures, served, stepped.reached)
    more = [note for note, applies in notes.items() if applies]
    return result.model_copy(update={"notes": result.notes + more})


def _follow_up(job: Job, workers: Workers, stepped: Stepping) -> Stepping:
    """Find each failure's site, and whose it is. For MAX each of these calls costs a compile."""
    stepped = workers.candidate.call(_locate, job, stepped)
    if job.runner == "torch":
        return stepped
    if stepping.is_worth_one_device(stepped):
        stepped = workers.candidate.call(_on_one_device, job, stepped)
    if control.is_stock(job):
        return stepping.amended(stepped, lambda _: control.STOCK)
    if any(failure.repeats for failure in stepped.failures):
        return workers.candidate.call(_on_control, job, stepped, control.with_flags(job))
    return stepped


def _check_server(job: Job, workers: Workers, runtime: Runtime) -> Served:
    served = workers.workflow.call(live_server.check_server, job, runtime)
    if not served.mismatches or control.is_stock(job) or job.plan.serve_url:
        return served
    stock, probes = control.with_flags(job), None
    if not any(live_server.suits_control(job, stock, found) for found in served.mismatches):
        return served
    if stock.model.files != job.plan.reference.model.files:
        probes = workers.reference.call(live_server.make_control_probes, job, stock)
    return workers.workflow.call(live_server.serve_control, job, runtime, served, stock, probes)


def _not_served(reason: str) -> Served:
    subcheck = Subcheck(name="max serve", state="not run", detail=reason)
    return Served(subchecks=[subcheck], mismatches=[], notes=[])


def _step(job: Job) -> tuple[Stepping, FarPlay | None]:
    with _opened(job) as model:
        stepped = stepping.step(job, model)
    return long_context.play(job, stepped)


def _locate(job: Job, stepped: Stepping) -> Stepping:
    with _opened(job, is_tapped=True) as model:
        return stepping.locate(job, model, stepped)


def _on_one_device(job: Job, stepped: Stepping) -> Stepping:
    """MAX refuses a model that one device cannot hold, which says nothing about the failure."""
    with suppress(InputError, ValueError, RuntimeError), _opened(job, ONE_DEVICE) as model:
        stepped = stepping.try_flag(job, model, stepped, "--devices=gpu:0")
    return stepped


def _on_control(job: Job, stepped: Stepping, stock: Candidate) -> Stepping:
    try:
        with open_runner(job.runner, stock, batched(stock), job.widened_control) as model:
            return stepping.try_control(job, model, stepped, stock)
    except (ValueError, RuntimeError) as error:
        raise_if_out_of_memory()
        detail = f"The stock control does not run with these flags: {str(error)[:200]}"
        return stepping.amended(stepped, lambda _: {"control_detail": detail})


def _opened(
    job: Job, more: Mapping[str, Any] | None = None, is_tapped: bool = False
) -> AbstractContextManager[Runner]:
    options = {**batched(job.plan.candidate), **(more or {})}
    return open_runner(job.runner, job.plan.candidate, options, job.widened, is_tapped)


def key(route: Route) -> dict[str, Any]:
    """Nothing tells when another's server has changed, so its result is never reused."""
    plan = route.settled
    own = {"run": plan.serve_url and plan.run_id, "waived": sorted(plan.waived)}
    return keys.of_control(plan, route.runner("serve_check")) | own
