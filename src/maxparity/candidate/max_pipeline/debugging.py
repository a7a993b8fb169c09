"""Checks options of MODULAR_DEBUG against the installed MAX, which ignores those it lacks."""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

from max.engine import InferenceSession

from maxparity.errors import InputError, did_you_mean

_STRIDE = "nan-check-stride"  # MAX reads it from a variable of its own


def check_options(options: Mapping[str, str]) -> None:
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
            expected = _expected(config, known[option], value)
        else:
            names = [*known, "sensible", _STRIDE]
            hint = did_you_mean(option, names) or f" It has: {', '.join(names)}."
            raise InputError(f"debug or MODULAR_DEBUG: this MAX has no option '{option}'.{hint}")
        if expected:
            raise InputError(f"debug or MODULAR_DEBUG: {option} is '{value}'. It takes {expected}.")


def _expected(config: Any, name: str, value: str) -> str | None:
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
