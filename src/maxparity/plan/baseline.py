"""Resolves a reference that is not a Hugging Face model: MAX itself, or stored tensors."""

from maxparity.errors import InputError
from maxparity.plan.candidate import resolve_candidate
from maxparity.plan.host.hardware import Host
from maxparity.plan.settings.config import Config
from maxparity.records.plan import Baseline
from maxparity.records.probes import Prompt
from maxparity.store.digests import digest_files, digest_value
from maxparity.store.dumps.folders import find_tensors, is_stored, open_folder, token_ids
from maxparity.store.files import user_path

_OF_MAX = ("reference_encoding", "reference_architectures", "reference_max_args")


def resolve_baseline(
    config: Config, devices: str, host: Host
) -> tuple[Baseline | None, list[Prompt]]:
    """Also return the prompts that a stored dump was made on."""
    if config.reference_backend == "max":
        return _max_baseline(config, devices, host), []
    for key in (key for key in _OF_MAX if getattr(config, key)):
        raise InputError(f"'{key}' needs reference_backend=max. Set that, or remove it.")
    if not config.reference or not is_stored(given := user_path(config.reference)):
        return None, []
    path = find_tensors(given)
    ids = token_ids(open_folder(path))
    if not ids or min(map(len, ids.values())) < 2:
        raise InputError(
            f"reference: {given} does not say which tokens it was made on. Add prompt_tokens.npy."
        )
    root = path if path.is_dir() else path.parent
    names = [f.name for f in path.iterdir() if f.is_file()] if path.is_dir() else [path.name]
    digests = digest_files(root, names)
    digest = digest_value(digests if path.is_dir() else list(digests.values()))
    prompts = [Prompt(name=f"stored-{name}", ids=row, new_tokens=1) for name, row in ids.items()]
    return Baseline(name=given.name, path=path, digest=digest), prompts


def _max_baseline(config: Config, devices: str, host: Host) -> Baseline:
    """It is the candidate in all that the reference_* keys do not change, and never quantised."""
    shared = {k: v for k, v in config.max_args.items() if k in ("max_length", "prefer_module_v3")}
    changes = {
        "candidate_backend": "max",
        "candidate_python": config.reference_python,
        "custom_architectures": config.reference_architectures or config.custom_architectures,
        "candidate_patch": None,
        "candidate_attention": None,
        "encoding": config.reference_encoding,
        "quantisation": None,
        "max_args": shared | config.reference_max_args,
    }
    if config.reference_architectures == "builtin":
        changes["custom_architectures"] = None
    if config.reference:
        changes |= {"model": config.reference, "revision": "main"}
    run = resolve_candidate(config.model_copy(update=changes), devices, host, "reference")
    name = f"MAX {run.environment.versions['max']}, {run.encoding} on {run.devices}"
    return Baseline(name=name, run=run)
