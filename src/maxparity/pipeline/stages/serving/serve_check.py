"""serve_check: the untapped model that really runs, stepped directly and then behind a server."""

from typing import Any

from maxparity.pipeline import control, keys
from maxparity.pipeline.job import Job
from maxparity.pipeline.route import Route
from maxparity.pipeline.stages.serving.model import check_model, inputs_of
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.evidence.server import Mismatch, Server
from maxparity.records.evidence.serving import Serving, ServingResult
from maxparity.records.plan import Candidate
from maxparity.records.probes import Probe
from maxparity.records.serving import Runtime
from maxparity.store.tables import write_result


def run(job: Job, workers: Workers) -> None:
    """With a traced runner nothing can be compiled, so only the server at serve_url is left."""
    plan, result, runtime = job.plan, ServingResult(), None
    if job.runner != "traced":
        result, runtime = check_model(job, workers)
    has_server = job.runner != "torch" and "server" not in plan.waived
    if has_server and (plan.serve_url or not result.faults):
        runtime = runtime or Runtime(max_length=plan.candidate.max_length)
        result += _check_server(job, workers, runtime)
    if job.widened.exists():
        result += ServingResult(notes=[Serving.WIDENED.of()])
    if plan.serve_url:
        result += ServingResult(notes=[Server.JUDGED_BY_ANSWERS.of()])
    write_result(job.folder, result)


def _check_server(job: Job, workers: Workers, runtime: Runtime) -> ServingResult:
    from maxparity.serving import live_server

    inputs = inputs_of(job)
    if not job.generates:
        return workers.workflow.call(live_server.check_embeddings, inputs)
    result = workers.workflow.call(live_server.check_completions, inputs, runtime)
    if not result.faults or job.plan.serve_url:
        return result
    if control.is_stock(job):
        return result.as_stock()
    stock = control.with_flags(job)
    is_other = inputs.has_other_weights(stock)
    if not any(live_server.suits_control(own, is_other) for own in result.faults_of(Mismatch)):
        return result
    probes = workers.reference.call(_control_probes, job, stock) if is_other else None
    return workers.workflow.call(live_server.on_control, inputs, runtime, result, stock, probes)


def _control_probes(job: Job, control: Candidate) -> list[Probe]:
    """A control with other weights continues the run's prompts in its own way."""
    from maxparity.reference.load.devices import torch_device
    from maxparity.reference.load.model import load, load_tokenizer
    from maxparity.reference.probe.probing import optional_probes

    reference, tokenizer = job.plan.reference, load_tokenizer(control.model)
    device = torch_device(reference.devices)
    model = load(control.model, reference.attention, "float32").to(device)
    prompts = [probe.prompt for probe in job.server_probes]
    return optional_probes(model, tokenizer, prompts, control.max_length, device)


def key(route: Route) -> dict[str, Any]:
    """Nothing tells when another's server has changed, so its result is never reused."""
    plan = route.settled
    own = {"run": plan.serve_url and plan.run_id, "waived": sorted(plan.waived)}
    return keys.of_control(plan, route.runner("serve_check")) | own
