"""Resolves a model that is dumped by running it: the candidate, or a MAX reference."""

import os
from pathlib import Path
from typing import Any

from maxparity.errors import InputError
from maxparity.miniature.shrinking import LENGTH, text_part
from maxparity.plan.host.environment import resolve_environment
from maxparity.plan.host.hardware import Host, memory_bytes
from maxparity.plan.model import resolve_part
from maxparity.plan.port import find_port, snapshot_port
from maxparity.plan.precision import (
    GGUF,
    ON_A_CPU,
    PLAIN,
    default_encoding,
    precision_of,
    refuse_encoding,
)
from maxparity.plan.reads import with_changes
from maxparity.plan.settings.config import Config
from maxparity.plan.settings.debug import effective_options
from maxparity.records.plan import Candidate, GoalName, ModelFiles
from maxparity.store.checkpoints.models import read_object
from maxparity.store.digests import digest_files
from maxparity.store.files import user_path
from maxparity.store.layout import WORK


def candidate_choices(config: Config, host: Host, goal: GoalName) -> list[Candidate]:
    """List the candidate, and what to try if its architecture refuses our defaults."""
    may_pretend = config.candidate_backend == "max" and not (config.devices or host.gpu)
    devices = config.devices or host.default_devices
    first = resolve_candidate(config, devices, host, may_pretend=may_pretend, goal=goal)
    choices, devices = [first], "gpu" if may_pretend else devices
    is_plain_max = first.backend == "max" and first.encoding in PLAIN
    if is_plain_max and devices != "cpu" and not host.on_cluster:
        usual = default_encoding(first.model, "max", devices)
        encodings = [config.encoding] if config.encoding else [usual, "bfloat16"]
        choices += [
            _placed(first, config, devices, encoding, host)
            for encoding in dict.fromkeys(encodings)
            if (devices, encoding) != (first.devices, first.encoding)
        ]
    return [host.with_target(choice) for choice in choices]


def resolve_candidate(
    config: Config,
    devices: str,
    host: Host,
    side: str = "candidate",
    may_pretend: bool = False,
    goal: GoalName = "verdict",
) -> Candidate:
    """With `may_pretend`, an encoding that needs a GPU gets one."""
    backend, out = config.candidate_backend, user_path(config.out)
    if config.encoding:
        refuse_encoding("encoding", config.encoding, backend, "gpu" if may_pretend else devices)
    port = None
    if code := config.custom_architectures or config.candidate_patch:
        key = "custom_architectures" if config.custom_architectures else "candidate_patch"
        if config.custom_architectures and ":" in str(out):
            raise InputError(
                f"out: the port is copied into {out}, and MAX cannot import from a path with a "
                "colon. Choose an 'out' with none."
            )
        skip = [out, user_path(config.store)]
        port = snapshot_port(find_port(key, code), out / WORK / "ports" / side, skip)
    environment = resolve_environment(f"{side}_python", config.candidate_python, backend)
    model = resolve_part("model", config.model, config.revision, config, goal)
    encoding = config.encoding or default_encoding(model, backend, devices)
    devices = "gpu" if may_pretend and encoding not in ON_A_CPU else devices
    refuse_encoding("encoding", encoding, backend, devices)
    max_args, max_arg_files = _resolve_files(config.max_args)
    length = min(model.default_max_length, LENGTH) if config.miniature else model.default_max_length
    length = max(length, _least_length(model)) if backend == "max" else length
    candidate = Candidate(
        backend=backend,
        model=_with_gguf(model, max_args) if encoding in GGUF else model,
        environment=environment,
        devices=devices,
        encoding=encoding,
        arithmetic="float32",
        max_length=whole_number(config, "max_length", length),
        port=port,
        max_args=max_args,
        max_arg_files=max_arg_files,
        attention=config.candidate_attention,
        debug=effective_options(config.debug) if backend == "max" else {},
        fits_in_float32=backend == "max" or model.sizes.fits_in_float32(memory_bytes()),
    )
    candidate = with_changes(candidate, user_path(config.store))
    return _placed(candidate, config, devices, encoding, host)


def _least_length(model: ModelFiles) -> int:
    """MAX's LongRoPE has rows for twice max_length, and cannot end within the original context."""
    config = text_part(read_object(model.path / "config.json"))
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(rope, dict) or "long_factor" not in rope:
        return 0
    return int((config | rope).get("original_max_position_embeddings") or 0) // 2 + 1


def _with_gguf(model: ModelFiles, max_args: dict[str, Any]) -> ModelFiles:
    """The weights are those of a local GGUF file, so the reference takes them too."""
    match max_args.get("weight_path"):
        case [str(path)] if path.endswith(".gguf") and Path(path).is_file():
            name = os.path.relpath(Path(path).resolve(), model.path.resolve())
            changes = {
                "files": model.files | digest_files(model.path, [name]),
                "quantization_config": {"quant_method": "gguf", "file": name},
                "stored_dtype": "float32",
            }
            return model.model_copy(update=changes)
    return model


def _placed(
    candidate: Candidate, config: Config, devices: str, encoding: str, host: Host
) -> Candidate:
    # On NVIDIA GPUs, MAX may round the operands of a float32 matmul to TF32.
    may_use_tf32 = candidate.backend == "max" and devices != "cpu" and not host.is_amd
    precision = precision_of(
        encoding, candidate.model, config.quantisation, candidate.max_args, may_use_tf32
    )
    return candidate.model_copy(update={"devices": devices, "encoding": encoding, **precision})


def whole_number(config: Config, option: str, default: int) -> int:
    value = config.max_args.get(option, default)
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise InputError(f"max_args: {option} is {value!r}. Give a whole number above 0.")
    return value


def _resolve_files(max_args: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Find the options that name files: their content belongs in the key, and not their path."""
    resolved, digests = dict(max_args), {}
    for name, value in max_args.items():
        paths = [user_path(str(v)) for v in (value if isinstance(value, list) else [value])]
        if paths and all(len(str(path)) < 255 and path.is_file() for path in paths):
            resolved[name] = [str(path) for path in paths]
            digests[name] = ",".join(_digest(path) for path in paths)
    return resolved, digests


def _digest(path: Path) -> str:
    return digest_files(path.parent, [path.name])[path.name]
