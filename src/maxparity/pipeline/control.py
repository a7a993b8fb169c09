"""The control: a model that is known to be right, on the candidate's runtime."""

from maxparity.pipeline.job import Job
from maxparity.records.plan import Candidate, ModelFiles


def is_stock(job: Job) -> bool:
    """Say whether the candidate is all MAX's, so that no control is needed."""
    candidate = job.plan.candidate
    is_same = candidate.model.files == job.plan.reference.model.files
    return is_same and not (candidate.port or candidate.max_arg_files or job.plan.serve_url)


def with_api(job: Job) -> Candidate:
    """Return the control, built with the module API that the candidate uses."""
    if job.runner == "torch":
        return _plain(job)
    options = {"prefer_module_v3": job.module_api == "ModuleV3"}
    return _plain(job).model_copy(update={"max_args": options})


def with_flags(job: Job) -> Candidate:
    """Return the control with the user's options, less those that name the user's files."""
    candidate, control = job.plan.candidate, _plain(job)
    flags = {k: v for k, v in candidate.max_args.items() if k not in candidate.max_arg_files}
    if job.module_api == "ModuleV3":
        flags["prefer_module_v3"] = True
    longest = control.model.max_positions or candidate.max_length
    flags.pop("kv_cache_format", None)
    # Its usual length will do for a shorter one, and saves a compile.
    flags["max_length"] = min(max(candidate.max_length, control.max_length), longest)
    return control.model_copy(update={"max_args": flags, "max_length": flags["max_length"]})


def _plain(job: Job) -> Candidate:
    candidate, model = job.plan.candidate, job.plan.control_for(job.runner) or _seeded(job)
    stock: dict[str, object] = {"port": None, "max_args": {}, "attention": None}
    stock |= {"encoding": candidate.plain_encoding, "quantisation": None}
    return candidate.model_copy(
        update={**stock, "model": model, "max_length": model.default_max_length}
    )


def _seeded(job: Job) -> ModelFiles:
    from maxparity.miniature.seeded_control import write_control

    candidate = job.plan.candidate
    return write_control(job.scratch / "control", candidate.device_count, candidate.plain_encoding)
