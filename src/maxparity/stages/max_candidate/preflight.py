"""preflight: build the model without compiling it, and refuse what cannot work."""

from maxparity.errors import InputError
from maxparity.records.plan import Candidate
from maxparity.records.results import Preflight
from maxparity.runners.client import Client
from maxparity.runners.options import DUMPED
from maxparity.runners.registration import UnsuitedError, preflight
from maxparity.runners.traced.port_errors import PortError, TracerError
from maxparity.stages.job import Job
from maxparity.stages.sources import outside_sources
from maxparity.store.tables import write_result


def run(job: Job) -> None:
    if job.plan.serve_url:
        Client(job.plan.serve_url, "").close()
    result = _first_accepted(job)
    sources = outside_sources(job.plan.candidate.port)
    write_result(job.folder, result.model_copy(update={"outside_sources": sources}))


def _first_accepted(job: Job) -> Preflight:
    errors: list[InputError] = []
    for choice, candidate in enumerate(job.plan.choices):
        try:
            found, untraced = preflight(candidate), _dry_build(job, candidate)
        except (UnsuitedError, PortError) as error:
            if isinstance(error, PortError) and error.is_own:
                raise
            errors.append(error)
        else:
            refusal = str(errors[0]).partition("\n")[0] if errors else ""
            changes = {"choice": choice, "refusal": refusal, "untraced": untraced}
            return found.model_copy(update=changes)
    raise next((error for error in errors if isinstance(error, PortError)), errors[-1])


def _dry_build(job: Job, candidate: Candidate) -> str | None:
    """Return why the graph cannot be traced, if that is no fault of the port."""
    if "torch" not in candidate.environment.versions:
        return None
    from maxparity.runners.traced.evaluated import load_traced  # noqa: PLC0415  # it needs PyTorch

    try:
        with load_traced(candidate, DUMPED, job.widened):
            return None
    except TracerError as error:
        return f"Tracing failed. {error}"
    except PortError as error:
        has_real_gpus = candidate.target and not candidate.is_pretend
        if error.is_own or not (has_real_gpus or candidate.unemulated):
            raise
        return f"Tracing failed, as it may where a compile does not. {error.reason}"
