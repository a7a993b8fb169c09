"""Resolves the settings into a plan, refusing what can be seen not to work."""

import os
import uuid
from pathlib import Path
from typing import Any, cast

from maxparity.errors import InputError, did_you_mean
from maxparity.plan import hardware
from maxparity.plan.config import Config, user_path
from maxparity.plan.environment import resolve_environment
from maxparity.plan.models import resolve_model
from maxparity.plan.port import find_port, snapshot_port
from maxparity.plan.prompts import BUILT_IN, read_prompts
from maxparity.plan.steps import code_digests
from maxparity.records.base import Arithmetic
from maxparity.records.plan import Candidate, ModelFiles, Plan, Reference
from maxparity.records.probes import Prompt
from maxparity.store.digests import digest_files
from maxparity.store.layout import WORK

ENCODINGS = ("float32", "bfloat16", "float16")
# Part of MAX's graph, so it must not follow the prompts: that would cost a compile for each.
DEFAULT_MAX_LENGTH = 1024
DEFAULT_PAGE_SIZE = 128


def resolve(config: Config) -> Plan:
    _refuse_mixed_backends(config)
    out, store = user_path(config.out), user_path(config.store)
    gpu = hardware.describe_gpu()
    devices = config.devices or ("gpu" if gpu else "cpu")
    if config.encoding:
        _refuse_encoding(config, config.encoding, devices)
    prompts = BUILT_IN + (_user_prompts(config))
    port = None
    if code := config.custom_architectures or config.candidate_patch:
        key = "custom_architectures" if config.custom_architectures else "candidate_patch"
        port = snapshot_port(find_port(key, code), out / WORK / "ports", [out, store])
    backend = config.candidate_backend
    candidate_environment = resolve_environment(
        "candidate_python", config.candidate_python, backend
    )
    reference_environment = resolve_environment(
        "reference_python", config.reference_python, "torch"
    )

    model = resolve_model("model", config.model, config.revision)
    reference = control = model
    if config.reference not in (None, config.model):
        reference = resolve_model("reference", str(config.reference))
    if (config.control_model, "main") != (config.model, config.revision):
        control = resolve_model("control_model", config.control_model)
    encoding = config.encoding or ("float32" if devices == "cpu" else model.own_dtype)
    _refuse_encoding(config, encoding, devices)
    # On NVIDIA GPUs, MAX may round the operands of a float32 matmul to TF32.
    is_tf32 = (backend, encoding) == ("max", "float32") and devices != "cpu"
    is_tf32 = is_tf32 and not (gpu or "").startswith("amd")
    max_args, max_arg_files = _resolve_files(config.max_args)
    max_length = _whole_number(config, "max_length", _default_max_length(model))

    return Plan(
        config=config.model_dump(),
        reference=Reference(
            model=reference,
            environment=reference_environment,
            attention=config.reference_attention,
            devices=devices,
        ),
        candidate=Candidate(
            backend=backend,
            model=model,
            environment=candidate_environment,
            devices=devices,
            encoding=encoding,
            arithmetic=cast(Arithmetic, "tf32" if is_tf32 else encoding),
            max_length=max_length,
            port=port,
            max_args=max_args,
            max_arg_files=max_arg_files,
            attention=config.candidate_attention,
        ),
        control=control,
        control_max_length=_default_max_length(control),
        prompts=prompts,
        filler_probes=_filler_probes(config, reference, max_length),
        check_text=config.check_text,
        hardware={"cpu": hardware.describe_cpu()}
        | ({} if devices == "cpu" else {"gpu": gpu or hardware.UNSEEN}),
        settings=hardware.result_settings() if backend == "max" else {},
        threads={k: v for k, v in os.environ.items() if k.endswith("_NUM_THREADS")},
        code=code_digests(backend),
        out=out,
        store=store,
        fresh=config.fresh,
        run_id=uuid.uuid4().hex,
    )


def _default_max_length(model: ModelFiles) -> int:
    return min(DEFAULT_MAX_LENGTH, model.max_positions or DEFAULT_MAX_LENGTH)


def _refuse_mixed_backends(config: Config) -> None:
    if config.reference_backend != "torch":
        raise InputError(
            "reference_backend: only a 'torch' reference is supported. "
            "Compare each MAX variant with the Hugging Face model in a run of its own."
        )
    other, keys = "torch", ["candidate_attention", "candidate_patch"]
    if config.candidate_backend == "torch":
        other, keys = "max", ["custom_architectures"]
    for key in keys:
        if getattr(config, key):
            raise InputError(f"'{key}' needs candidate_backend={other}. Set that, or remove it.")
    if config.candidate_backend == "torch" and config.max_args.keys() - {"max_length"}:
        raise InputError("max_args: a torch candidate takes max_length only. Remove the rest.")


def _refuse_encoding(config: Config, encoding: str, devices: str) -> None:
    if encoding not in ENCODINGS:
        raise InputError(
            f"encoding: no noise floor can be measured for '{encoding}'. "
            f"Use {', '.join(ENCODINGS)}.{did_you_mean(encoding, ENCODINGS)}"
        )
    if config.candidate_backend == "max" and devices == "cpu" and encoding != "float32":
        raise InputError(
            f"encoding: MAX runs {encoding} on a GPU only, and devices is 'cpu'. Set "
            f"encoding=float32 or devices=gpu; or, for {encoding} on a CPU, "
            "candidate_backend=torch."
        )


def _whole_number(config: Config, option: str, default: int) -> int:
    value = config.max_args.get(option, default)
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise InputError(f"max_args: {option} is {value!r}. Give a whole number above 0.")
    return value


def _user_prompts(config: Config) -> list[Prompt]:
    prompts = read_prompts(user_path(config.prompts)) if config.prompts else []
    return [prompt.model_copy(update={"new_tokens": config.new_tokens}) for prompt in prompts]


def _filler_probes(config: Config, model: ModelFiles, max_length: int) -> dict[str, int]:
    """End prompts just short of a boundary, so that their continuations cross it."""
    page = _whole_number(config, "kv_cache_page_size", DEFAULT_PAGE_SIZE)
    lengths = {"long": -(-256 // page) * page - 4}
    room = max_length - 24
    if (window := model.sliding_window or room) < room:
        pages = -(-2 * window // page) * page
        lengths = {"window": window - 4, "long": max(lengths["long"], pages - 4)}
    return {name: min(tokens, room) for name, tokens in lengths.items() if min(tokens, room) > 0}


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
