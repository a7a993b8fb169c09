"""preflight: build the model without compiling it, and refuse what cannot work."""

from typing import Any

from maxparity.candidate.options import DUMPED
from maxparity.errors import InputError
from maxparity.pipeline import keys
from maxparity.pipeline.job import Job
from maxparity.pipeline.route import Route
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.plan import Candidate
from maxparity.records.results import Preflight
from maxparity.store.checkpoints.media import media_of
from maxparity.store.digests import digest_value
from maxparity.store.tables import write_result


def run(job: Job, workers: Workers) -> None:
    write_result(job.folder, workers.candidate.call(_build, job))


def _build(job: Job) -> Preflight:
    if job.plan.serve_url:
        from maxparity.candidate.client import Client

        Client(job.plan.serve_url, "").close()
    return _of_torch(job) if job.runner == "torch" else _first_accepted(job)


def _of_torch(job: Job) -> Preflight:
    from maxparity.candidate.pytorch.runner import refuse_unworkable

    refuse_unworkable(job.plan.candidate)
    media = media_of(job.plan.candidate.model)
    return Preflight(module_api="torch", architecture="transformers", aspects=media)


def _first_accepted(job: Job) -> Preflight:
    from maxparity.candidate.registration import UnsuitedError, preflight
    from maxparity.candidate.traced.tracing.port_errors import PortError

    errors: list[InputError] = []
    for choice, candidate in enumerate(job.plan.choices):
        try:
            found, traced = preflight(candidate), _dry_build(job, candidate)
        except (UnsuitedError, PortError) as error:
            if isinstance(error, PortError) and error.is_own:
                raise
            errors.append(error)
        else:
            refusal = str(errors[0]).partition("\n")[0] if errors else ""
            return found.model_copy(update={"choice": choice, "refusal": refusal} | traced)
    raise next((error for error in errors if isinstance(error, PortError)), errors[-1])


def _dry_build(job: Job, candidate: Candidate) -> dict[str, Any]:
    """Give the graph's special kernels, or why it is untraced through no fault of the port."""
    if "torch" not in candidate.environment.versions:
        return {}
    from maxparity.candidate.traced.distinct_ops import distinct_ops
    from maxparity.candidate.traced.runner import load_traced
    from maxparity.candidate.traced.tracing.port_errors import PortError, TracerError

    try:
        with load_traced(candidate, DUMPED, job.widened) as model:
            return {
                "kernels": [own.kernel for own in distinct_ops(model.tracer, only_special=True)]
            }
    except TracerError as error:
        return {"untraced": f"Tracing failed. {error}"}
    except PortError as error:
        if error.is_own or not (candidate.has_real_gpus or candidate.unemulated):
            raise
        return {"untraced": f"Tracing failed, as it may where a compile does not. {error.reason}"}


def key(route: Route) -> dict[str, Any]:
    plan = route.submitted
    first, *others = [
        {"candidate": keys.of_candidate(choice), "runtime": keys.of_runtime(plan, choice)}
        for choice in plan.choices
    ]
    return first | {"fallbacks": list(map(digest_value, others))}
