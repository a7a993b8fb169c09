"""Options of MODULAR_DEBUG: reading them, and deciding where each applies."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# These end the process that they fire in, so each has a stage of its own.
CHECKS = {
    "nan_check": "nan-check",
    "uninitialized_read_check": "uninitialized-read-check",
    "pre_jit": "pre-jit",
}
STRIDE = "nan-check-stride"
SENSIBLE = {
    "nan-check": "",
    "assert-level": "all",
    "device-sync-mode": "",
    "stack-trace-on-error": "",
    "stack-trace-on-crash": "",
    "source-tracebacks": "",
}
_OFF = "false"


def read_options(value: Any) -> dict[str, str]:
    """Read text as MODULAR_DEBUG takes it, a list or a mapping. A switch's value is empty."""
    if isinstance(value, Mapping):
        pairs = [(str(name), "" if item is None else str(item)) for name, item in value.items()]
    elif isinstance(value, list | tuple):
        pairs = [pair for item in value for pair in read_options(item).items()]
    elif isinstance(value, str):
        pairs = [part.partition("=")[::2] for part in value.split(",") if part.strip()]
    else:
        raise ValueError("expected options such as nan-check,assert-level=all")
    options = {}
    for name, text in pairs:
        name = name.strip().lower().replace("_", "-").replace("sensible-mode", "sensible")
        options[name] = {"true": "", "false": _OFF}.get(text.strip().lower(), text.strip())
    return options


def effective_options(configured: Mapping[str, str], inherit: bool = True) -> dict[str, str]:
    """Merge with the environment's. MAX cannot turn part of `sensible` off, so it is spelt out."""
    options = read_options(os.environ.get("MODULAR_DEBUG", "") if inherit else "") | dict(
        configured
    )
    if options.pop("sensible", _OFF) != _OFF:
        options = SENSIBLE | options
    if options.get("ir-output-dir"):
        options["ir-output-dir"] = str(Path(options["ir-output-dir"]).expanduser().absolute())
    return {name: value for name, value in options.items() if value != _OFF}


def debug_environment(options: Mapping[str, str], check: str | None = None) -> dict[str, str]:
    """Return the variables of an ordinary MAX stage, or of the stage of that check."""
    chosen = {k: v for k, v in options.items() if k not in (*CHECKS.values(), STRIDE)}
    variables = {}
    if check:
        chosen |= {CHECKS[check]: "", "source-tracebacks": ""}
    if check == "nan_check":  # by default MAX looks at one kernel in twenty
        variables["MODULAR_MAX_DEBUG_NAN_CHECK_STRIDE"] = options.get(STRIDE, "1")
    text = ",".join(f"{name}={value}" if value else name for name, value in chosen.items())
    return variables | ({"MODULAR_DEBUG": text} if text else {})
