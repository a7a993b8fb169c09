"""The user's settings."""

import os
import re
from collections.abc import Mapping
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from maxparity.errors import InputError, did_you_mean
from maxparity.plan.settings.debug import read_options
from maxparity.records.base import Backend, Compile
from maxparity.records.coverage import NEVER_WAIVED, Aspect
from maxparity.records.plan import Quantisation
from maxparity.store.files import user_path

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_ENCODING_ALIASES = {
    "bf16": "bfloat16",
    "fp16": "float16",
    "f16": "float16",
    "fp32": "float32",
    "f32": "float32",
    "fp8": "float8_e4m3fn",
    "float8": "float8_e4m3fn",
}
# Options of `max serve` that a key of ours, or maxparity itself, decides.
_RESERVED_MAX_ARGS = {
    "model": "set the key 'model'",
    "model_path": "set the key 'model'",
    "huggingface_model_revision": "set the key 'revision'",
    "huggingface_weight_revision": "set the key 'revision'",
    "devices": "set the key 'devices'",
    "quantization_encoding": "set the key 'encoding'",
    "custom_architectures": "set the key 'custom_architectures'",
    "host": "remove it: the server always binds loopback",
    "port": "remove it: the server takes a free port",
    "headless": "remove it: the check needs the HTTP server",
    "trust_remote_code": "set the key 'trust_remote_code'",
}


class Config(BaseModel):
    """Settings of a maxparity run."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    model: str = Field(default=DEFAULT_MODEL, description="Hub id or local folder")
    revision: str = Field(default="main", description="Hub branch, tag or commit of `model`")
    custom_architectures: str | None = Field(default=None, description="The port's folder")
    devices: str | None = Field(default=None, description="cpu, gpu, gpu:0,1 or gpu:all")
    encoding: str | None = Field(default=None, description="As `max serve` takes it")
    compile: Compile = Field(default="auto", description="When MAX compiles the model")
    miniature: bool = Field(default=False, description="Check a seeded miniature of the model")
    layers: int | None = Field(default=None, ge=1, description="Check only the first so many")
    quantisation: Quantisation | None = Field(
        default=None, description="The candidate's fp8 scheme"
    )
    max_args: dict[str, Any] = Field(default={}, description="Further options of `max serve`")
    alignment: dict[str, str] = Field(default={}, description="Candidate's module: reference's")
    trust_remote_code: bool = Field(default=False, description="Run the model's own Python code")
    reference: str | None = Field(default=None, description="Another model, a dump or a bundle")
    reference_devices: str | None = Field(default=None, description="Where the reference runs")
    reference_encoding: str | None = Field(default=None, description="That of a MAX reference")
    reference_architectures: str | None = Field(default=None, description="A MAX reference's port")
    reference_max_args: dict[str, Any] = Field(default={}, description="A MAX reference's options")
    reference_backend: Backend = Field(default="torch", description="What runs the reference")
    candidate_backend: Backend = Field(default="max", description="What runs the candidate")
    reference_python: str | None = Field(
        default=None, description="Interpreter of the reference side"
    )
    candidate_python: str | None = Field(
        default=None, description="Interpreter of the candidate side"
    )
    reference_attention: str = Field(
        default="eager", description="The reference's attention back end"
    )
    candidate_attention: str | None = Field(default=None, description="That of a torch candidate")
    candidate_patch: str | None = Field(
        default=None, description="Python file whose patch(model) alters a torch candidate"
    )
    control_model: str = Field(
        default=DEFAULT_MODEL, description="A model that MAX serves correctly"
    )
    check_text: bool = Field(default=True, description="Require sane text from the reference")
    all_rows: bool = Field(default=False, description="Store every token of the built-in probes")
    waive: list[Aspect] = Field(default=[], description="Aspects to leave out of the verdict")
    fresh: bool = Field(default=False, description="Measure again instead of reusing")
    prompts: str | None = Field(
        default=None, description="File of prompts to add to the built-in probes"
    )
    new_tokens: int = Field(
        default=32, ge=1, description="How far the reference continues each of your prompts"
    )
    debug: dict[str, str] = Field(default={}, description="Options of MODULAR_DEBUG")
    serve_url: str | None = Field(default=None, description="A running server to check")
    search_seconds: int = Field(
        default=60, ge=0, description="Seconds to search for the line to edit; 0 for no search"
    )
    kernel_seconds: int = Field(
        default=600, ge=1, description="Seconds for which a run tests single kernels"
    )
    serve_timeout: int = Field(default=3600, ge=1, description="Seconds that a server may live")
    gpu_type: str | None = Field(default=None, description="The GPU to pretend, or to queue for")
    slurm_gpu_type: str | None = Field(default=None, description="Slurm's name for it, or any")
    gpu_partition: str | None = Field(default=None, description="For the jobs that need a GPU")
    cases: str | None = Field(default=None, description="A sheet of cases to run together")
    audit_port: bool = Field(default=False, description="Put the port's source in audit.zip")
    out: str = Field(default="results", description="This run's folder")
    store: str = Field(default="results/store", description="The content-addressed store")

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, values: dict[str, Any]) -> dict[str, Any]:
        given = {
            k: v for k, v in values.items() if v is not None and str(v).strip() not in ("", "null")
        }
        return {k: v.strip() if _is_padded(k, v) else v for k, v in given.items()}

    @field_validator("reference_backend", "candidate_backend", mode="before")
    @classmethod
    def _backend(cls, value: Any) -> str:
        return str(value).lower().replace("pytorch", "torch")

    @field_validator("compile", mode="before")
    @classmethod
    def _compile(cls, value: Any) -> str:
        """YAML reads `no` and `off` as false."""
        return {"false": "never", "true": "always"}.get(word := str(value).lower(), word)

    @field_validator("layers", mode="before")
    @classmethod
    def _layers(cls, value: Any) -> Any:
        return None if str(value).lower() == "all" else value

    @field_validator(
        "layers", "new_tokens", "search_seconds", "kernel_seconds", "serve_timeout", mode="before"
    )
    @classmethod
    def _whole(cls, value: Any) -> Any:
        if re.fullmatch(r"\d{1,3}[.,]\d{3}", str(value)):
            raise ValueError("that may be a fraction or thousands. Write it with digits alone")
        return value

    @field_validator("devices", "reference_devices")
    @classmethod
    def _devices(cls, value: str) -> str:
        value = value.lower().replace(" ", "")
        if not re.fullmatch(r"cpu|gpu(:all|:\d+(,\d+)*)?", value):
            raise ValueError("expected cpu, gpu, gpu:all or a list such as gpu:0,1")
        return value

    @field_validator("debug", mode="before")
    @classmethod
    def _debug(cls, value: Any) -> dict[str, str]:
        return read_options(value)

    @field_validator("waive", mode="before")
    @classmethod
    def _waive(cls, value: Any) -> list[str]:
        names = set(re.findall(r"[\w-]+", str(value).lower().replace("-", "_")))
        allowed = [aspect for aspect in get_args(Aspect) if aspect not in NEVER_WAIVED]
        for name in sorted(names.difference(allowed)):
            why = "cannot be waived." if name in NEVER_WAIVED else "is no aspect."
            hint = did_you_mean(name, allowed) or f" Choose among {', '.join(allowed)}."
            raise ValueError(f"'{name}' {why}{hint}".removesuffix("."))
        return [aspect for aspect in allowed if aspect in names]

    @field_validator("quantisation", mode="before")
    @classmethod
    def _quantisation(cls, value: Any) -> Any:
        for name in value if isinstance(value, Mapping) else ():
            if name not in Quantisation.model_fields:
                raise ValueError(f"'{name}' is none of {', '.join(Quantisation.model_fields)}")
        return value

    @field_validator("gpu_type", "slurm_gpu_type")
    @classmethod
    def _gpu_type(cls, value: str) -> str:
        if not re.fullmatch(r"\w[\w.-]*", value):
            raise ValueError("expected one word, as Slurm names it, such as a100")
        return value

    @field_validator("gpu_partition")
    @classmethod
    def _partition(cls, value: str) -> str:
        if not re.fullmatch(r"\w[\w.,-]*", value):
            raise ValueError("expected a name that `sinfo` lists, or several with commas between")
        return value

    @field_validator("serve_url")
    @classmethod
    def _serve_url(cls, value: str) -> str:
        if not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", value):
            raise ValueError("expected an address such as http://127.0.0.1:8000")
        return value.rstrip("/").removesuffix("/v1")

    @field_validator("encoding", "reference_encoding")
    @classmethod
    def _encoding(cls, value: str) -> str:
        return _ENCODING_ALIASES.get(value.lower(), value.lower())

    @field_validator("max_args", "reference_max_args", mode="before")
    @classmethod
    def _max_args(cls, value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise ValueError('expected a mapping, such as max_args="{max_length: 2048}"')
        options = dict(_max_arg(name, setting) for name, setting in value.items())
        for name in options.keys() & _RESERVED_MAX_ARGS.keys():
            raise ValueError(f"'{name}' cannot go here; {_RESERVED_MAX_ARGS[name]}")
        return options


def _is_padded(key: str, value: Any) -> bool:
    """Spaces around a value mean nothing, unless they are part of a path."""
    if not isinstance(value, str) or key in ("out", "store"):
        return False
    return not os.path.lexists(user_path(value))


def _max_arg(name: Any, value: Any) -> tuple[str, Any]:
    """Give an option one spelling. Snakemake's `--config` passes nested values as text."""
    name = str(name).lstrip("-").replace("-", "_")
    if value is None or str(value).lower() in ("true", "false"):
        value = str(value).lower() != "false"
        return (name.removeprefix("no_"), not value) if name.startswith("no_") else (name, value)
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d*", value):
        return name, int(value)
    return name, value


def parse_config(values: Mapping[Any, Any], origins: Mapping[str, str] | None = None) -> Config:
    """Validate settings. `origins` says where each key was written, for the message."""

    def where(key: Any) -> str:
        return (origins or {}).get(key, "config")

    for key in values:
        if key not in Config.model_fields:
            hint = did_you_mean(str(key), Config.model_fields)
            known = f" The keys are: {', '.join(Config.model_fields)}."
            raise InputError(f"{where(key)}: unknown key '{key}'.{hint or known}")
    try:
        return Config.model_validate(dict(values))
    except ValidationError as error:
        first = error.errors()[0]
        key, reason = first["loc"][0], first["msg"].removeprefix("Value error, ")
        raise InputError(f"{where(key)}: {key} is {values[key]!r}: {reason}.") from None
