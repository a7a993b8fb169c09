"""Everything that MAX can refuse without compiling."""

import importlib
import inspect
import re
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from enum import Enum
from pathlib import Path
from typing import Any

import click
from max.engine import InferenceSession
from max.pipelines import PIPELINE_REGISTRY, SupportedArchitecture
from max.pipelines.context import TextContext
from max.pipelines.lib import AlwaysSignalBuffersMixin

from maxparity.candidate.max_pipeline.pipeline import (
    architecture_of,
    pipeline_config,
    serve_flags,
    task_of,
)
from maxparity.candidate.options import DUMPED
from maxparity.candidate.traced.tracing.port_errors import PortError
from maxparity.candidate.traced.tracing.pretend_gpus import pretending
from maxparity.candidate.traced.tracing.sources import Sources
from maxparity.errors import InputError, did_you_mean
from maxparity.records.base import ModuleApi
from maxparity.records.coverage import Aspect
from maxparity.records.plan import Candidate, Port
from maxparity.records.results import Preflight
from maxparity.store.checkpoints.media import WORDS, media_of

_STRIDE = "nan-check-stride"  # MAX reads it from a variable of its own
PAGE_MULTIPLE = 128
_IMPORTS_V3 = re.compile(r"^\s*from max\.experimental\.nn\b.* import .*\bModule\b", re.MULTILINE)
_EXPORT = "In its __init__.py, write ARCHITECTURES = [my_arch], a list of SupportedArchitecture."


class UnsuitedError(InputError):
    """MAX refuses these settings, and may accept other devices or another encoding."""


def preflight(candidate: Candidate) -> Preflight:
    with pretending(candidate.target, candidate.devices) if candidate.target else nullcontext():
        return _preflight(candidate)


def _preflight(candidate: Candidate) -> Preflight:
    _check_debug_options(candidate.debug)
    known = serve_flags()
    for name in candidate.max_args:
        if name not in known:
            hint = did_you_mean(name, known) or " See `max serve --help`."
            raise InputError(f"max_args: `max serve` has no option '{name}'.{hint}")
    exported = _import_port(candidate.port) if candidate.port else []
    try:
        config = pipeline_config(candidate, {})
        architecture = architecture_of(config)
        PIPELINE_REGISTRY.retrieve_factory(pipeline_config(candidate, DUMPED), task_of(config))
    except (click.ClickException, ValueError, RuntimeError, OSError) as error:
        if Sources(candidate.port).is_in_port(error):
            raise _unbuildable(candidate, error) from error
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        remedy = "Correct 'max_args', 'encoding' or 'devices'."
        if "No architecture found" in message:
            remedy = "Set 'custom_architectures' to a port whose architecture has that name."
            if exported:
                names = ", ".join(f"'{own.name}'" for own in exported)
                remedy = f"The port registers {names}. Give its architecture the model's name."
        raise UnsuitedError(
            f"MAX refuses these settings: {message[:600].strip()}\n{remedy}"
        ) from error
    except Exception as error:
        raise _unbuildable(candidate, error) from error
    # MAX checks this only after it has compiled the model.
    if (page := config.model.kv_cache.kv_cache_page_size) % PAGE_MULTIPLE:
        raise InputError(
            f"max_args: kv_cache_page_size is {page}. MAX needs a multiple of {PAGE_MULTIPLE}."
        )
    signals = inspect.getattr_static(architecture.pipeline_model, "signal_buffers", None)
    if candidate.devices == "cpu" and signals is AlwaysSignalBuffersMixin.signal_buffers:
        # On a CPU, MAX dies of a segmentation fault while it allocates them.
        raise UnsuitedError(
            f"MAX runs '{architecture.name}' on a GPU only: it allocates signal buffers for "
            "allreduce even on one device. Set devices=gpu."
        )
    if candidate.port and not any(architecture is own for own in exported):
        # MAX would quietly serve its own, and we would certify that in the port's name.
        names = ", ".join(own.name for own in exported)
        raise InputError(
            f"MAX would not use the port: it registers {names}, and MAX picks its built-in "
            f"'{architecture.name}' for this model. Give the port's architecture that name; "
            "for a name that ends in _ModuleV3, set max_args={prefer_module_v3: true}."
        )
    return Preflight(
        module_api=_module_api(architecture),
        architecture=architecture.name,
        aspects=_aspects(candidate, config, architecture),
    )


def _aspects(candidate: Candidate, config: Any, architecture: Any) -> list[Aspect]:
    """A port need not declare what it takes, but its requests' context must hold that."""
    names = [modality.value for modality in architecture.input_modalities]
    for base in inspect.getmro(architecture.context_type):
        if not issubclass(TextContext, base):
            names += inspect.get_annotations(base)
    asked: dict[Aspect, object] = {
        "tools": config.runtime.tool_parser,
        "reasoning": config.runtime.reasoning_parser,
        "lora": config.lora and config.lora.enable_lora,
        "speculative": config.speculative,
    }
    media = [own for own in media_of(candidate.model) if any(map(WORDS[own].search, names))]
    return media + [aspect for aspect, setting in asked.items() if setting]


def _import_port(port: Port) -> list[Any]:
    name = port.snapshot.name
    if "." in name:
        raise InputError(f"MAX cannot import a port whose name has a dot. Rename {port.source}.")
    sys.path.append(str(port.snapshot.parent))  # where MAX puts it
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The port {port.source} does not import: {Sources(port).describe_error(error)}\n"
            "Fix that. The port runs from a copy that holds its own folder and the modules "
            "beside it that it imports; put any other code on PYTHONPATH."
        ) from error
    # A port that is installed loads from its source, and the keys follow what it loads.
    homes = (port.snapshot.parent.resolve(), port.source.resolve())
    if module.__file__ and not any(map(Path(module.__file__).resolve().is_relative_to, homes)):
        raise InputError(
            f"Python imports {module.__file__} in place of the port '{name}'. Rename the port."
        )
    exported = getattr(module, "ARCHITECTURES", None)
    if not isinstance(exported, list) or not exported:
        raise InputError(f"The port {port.source} has no ARCHITECTURES list. {_EXPORT}")
    if not any(isinstance(item, SupportedArchitecture) for item in exported):
        raise InputError(f"ARCHITECTURES of {port.source} holds no architecture. {_EXPORT}")
    return exported


def _unbuildable(candidate: Candidate, error: Exception) -> InputError:
    described = Sources(candidate.port).describe_error(error)
    return PortError(f"The model's config cannot be read. {described}")


def _module_api(architecture: Any) -> ModuleApi:
    names = [
        architecture.name,
        *(base.__name__ for base in inspect.getmro(architecture.pipeline_model)),
    ]
    if any("ModuleV3" in name for name in names):
        return "ModuleV3"
    # Some, such as Mamba, say so nowhere and import their modules only while they load.
    package = Path(inspect.getfile(architecture.pipeline_model)).parent
    sources = [file.read_text("utf-8", errors="replace") for file in package.glob("*.py")]
    return "ModuleV3" if any(map(_IMPORTS_V3.search, sources)) else "max.nn"


def _check_debug_options(options: Mapping[str, str]) -> None:
    config = InferenceSession.debug
    known = {
        name.replace("_", "-"): name
        for name, member in vars(type(config)).items()
        if isinstance(member, property)
    }
    for option, value in options.items():
        if option == _STRIDE:
            expected = None if value.isdigit() and int(value) else "a whole number above 0"
        elif option in known:
            expected = _expected_value(config, known[option], value)
        else:
            names = [*known, "sensible", _STRIDE]
            hint = did_you_mean(option, names) or f" It has: {', '.join(names)}."
            raise InputError(f"debug or MODULAR_DEBUG: this MAX has no option '{option}'.{hint}")
        if expected:
            raise InputError(f"debug or MODULAR_DEBUG: {option} is '{value}'. It takes {expected}.")


def _expected_value(config: Any, name: str, value: str) -> str | None:
    """Say what the option takes, if that is not `value`."""
    default = getattr(config, name)
    if isinstance(default, bool):
        return "no value" if value else None
    if isinstance(default, Enum):
        choices = [member.name for member in type(default)]
    else:  # only the docstring lists a text option's values
        listed = (vars(type(config))[name].__doc__ or "").partition("One of")[2].partition(".")[0]
        choices = re.findall(r"'(\w+)'", listed)
    if not choices:
        return None if value else "a value"
    is_known = value.lower().replace("-", "_") in map(str.lower, choices)
    return None if is_known else f"one of {', '.join(choices).lower()}"
