"""kernels: each distinct op compiles alone for the target and, where the devices exist, agrees."""

from typing import Any

from maxparity.candidate.options import DUMPED, batched
from maxparity.errors import InputError
from maxparity.kernels.batches import LONGEST
from maxparity.kernels.compiling import compile_each, compile_whole, for_target, known
from maxparity.kernels.scripts import write_script
from maxparity.miniature.make import write_at_real_sizes
from maxparity.pipeline.job import Job
from maxparity.pipeline.route import Route
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.kernels import CheckedKernel, Kernel, KernelsResult
from maxparity.records.plan import Candidate, Plan
from maxparity.records.results import Preflight
from maxparity.store.tables import read_result, write_result

REQUESTS = 2  # of the full length, for which the cache has room


def run(job: Job, workers: Workers) -> None:
    plan, runs = job.plan, job.runner == "compiled"
    candidate, kernels = plan.candidate, read_result(job.inputs["port"], Preflight).kernels
    is_miniature, unsized = plan.config["miniature"], None
    if is_miniature and kernels:
        try:
            candidate = _at_real_sizes(job)
            kernels = workers.candidate.call(_list, job, candidate)
        except InputError as error:
            kernels, unsized = [], str(error).partition("\n")[0]
    checked = [] if runs and not is_miniature else _compiled(job, workers, kernels)
    if runs and not KernelsResult(checked=checked).is_refused:
        checked = workers.candidate.call(_run_each, job)
    result = KernelsResult(checked=[_with_script(own, job) for own in checked], unsized=unsized)
    changes: dict[str, Any] = {"has_run": runs}
    if _compiles_whole(plan) and not (result.is_refused or unsized):
        changes["whole_model"] = workers.candidate.call(compile_whole, candidate)
    write_result(job.folder, result.model_copy(update=changes))


def _compiles_whole(plan: Plan) -> bool:
    return plan.compile == "always" and plan.candidate.is_pretend


def _compiled(job: Job, workers: Workers, kernels: list[Kernel]) -> list[CheckedKernel]:
    """Where nothing can run, a declared limit of the run decides."""
    asked = [kernel for kernel in kernels if not kernel.fails_to_run]
    answers = list(filter(None, (known(kernel, job.plan) for kernel in asked)))
    if len(answers) < len(asked):
        answers = workers.candidate.call(compile_each, asked, job.plan)
    return [CheckedKernel(kernel=k, result="refused") for k in kernels if k.fails_to_run] + answers


def _with_script(checked: CheckedKernel, job: Job) -> CheckedKernel:
    if checked.result != "refused" or not checked.message:
        return checked
    op = for_target(checked.kernel, job.plan.candidate)
    return checked.model_copy(update={"script": write_script(job.folder, op, {})})


def _at_real_sizes(job: Job) -> Candidate:
    candidate, folder = job.plan.candidate, job.scratch / "real-sizes"
    write_at_real_sizes(candidate, job.plan.reference.environment, folder)
    return candidate.model_copy(
        update={"model": candidate.model.model_copy(update={"path": folder})}
    )


def _list(job: Job, candidate: Candidate) -> list[Kernel]:
    from maxparity.candidate.traced.allocation import unbounded
    from maxparity.candidate.traced.distinct_ops import distinct_ops
    from maxparity.candidate.traced.runner import load_traced
    from maxparity.candidate.traced.tracing.port_errors import TracerError

    try:
        with unbounded(), load_traced(candidate, DUMPED, job.widened, is_hollow=True) as model:
            return [own.kernel for own in distinct_ops(model.tracer, only_special=True)]
    except TracerError as error:
        raise InputError(str(error)) from error


def _run_each(job: Job) -> list[CheckedKernel]:
    """A miniature's own sizes are no finding, so an op that they put past a limit does not run."""
    from maxparity.candidate.traced.allocation import room_for
    from maxparity.candidate.traced.distinct_ops import distinct_ops
    from maxparity.candidate.traced.runner import load_traced
    from maxparity.kernels.running import Trials

    plan, candidate, is_miniature = job.plan, job.plan.candidate, job.plan.config["miniature"]
    options = batched(candidate) | {"max_length": _longest(candidate), "pool_embeddings": True}
    with room_for(REQUESTS), load_traced(candidate, options, job.widened) as model:
        every = distinct_ops(model.tracer)
        if is_miniature:
            every = [own for own in every if not own.kernel.fails_to_run]
        comparable = [own for own in every if own.kernel.is_comparable]
        others = [own.kernel for own in every if own.kernel.is_special and own not in comparable]
        compiled = compile_each([own.kernel for own in comparable], plan)
        pairs = zip(comparable, compiled, strict=True)
        ready = [own for own, answer in pairs if answer.result == "compiles"]
        checked = Trials(model, job.scratch, job.folder, _seconds(plan)).test(ready)
    checked += [own for own in compiled if own.result != "compiles"] + compile_each(others, plan)
    if is_miniature:
        return [own for own in checked if own.result != "refused"]
    return list(map(_past_its_limit, checked))


def _past_its_limit(checked: CheckedKernel) -> CheckedKernel:
    """Only a kernel that has run, and agrees, overrules a declared limit."""
    is_past = checked.kernel.fails_to_run and checked.result != "agrees"
    return checked.model_copy(update={"result": "refused"}) if is_past else checked


def _longest(candidate: Candidate) -> int:
    if "max_length" in candidate.max_args:
        return candidate.max_length
    return max(candidate.max_length, min(LONGEST, candidate.model.max_positions or LONGEST))


def _seconds(plan: Plan) -> int | None:
    return None if plan.goal == "check_kernels" else int(plan.config["kernel_seconds"])


def key(route: Route) -> dict[str, Any]:
    plan, runner = route.settled, route.runner("kernels")
    own = {"runner": runner, "whole": _compiles_whole(plan)}
    return own | ({"seconds": _seconds(plan)} if runner == "compiled" else {})
