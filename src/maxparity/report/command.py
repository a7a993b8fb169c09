"""The one command that repeats a run."""

import json
import re
import shlex
from functools import partial
from pathlib import Path
from typing import Any

from maxparity.plan.config import Config
from maxparity.plan.typed import value_of
from maxparity.records.plan import Plan
from maxparity.report.privacy import Scrubber

_OF_THIS_MACHINE = ("out", "store", "fresh", "devices", "encoding", "debug")


def reproduce_command(plan: Plan, scrub: Scrubber | None = None) -> str:
    """A scrubbed command has a variable for each local path, and stops while one is not set."""
    candidate, defaults = plan.candidate, Config().model_dump()
    settings = {
        key: value
        for key, value in plan.config.items()
        if (value != defaults.get(key) or key == "model") and key not in _OF_THIS_MACHINE
    }
    settings |= {"devices": candidate.devices, "encoding": candidate.encoding}
    if candidate.model.commit:
        settings["revision"] = candidate.model.commit
    if debug := candidate.debug | dict.fromkeys(plan.checks, ""):
        settings["debug"] = ",".join(f"{k}={v}" if v else k for k, v in debug.items())
    words = [f"{key}={_as_word(key, value)}" for key, value in settings.items()]
    quote = partial(_quote_scrubbed, scrub) if scrub else shlex.quote
    variables = [f"{name}={quote(value)}" for name, value in plan.settings.items()]
    return " ".join([*variables, "maxparity run --config", *map(quote, words)])


def _quote_scrubbed(scrub: Scrubber, word: str) -> str:
    parts = re.split(rf"\$({'|'.join(scrub.variables)})\b", scrub(word))
    return "".join(
        f'"${{{part}:?set it to your own path}}"' if at % 2 else shlex.quote(part)
        for at, part in enumerate(parts)
        if part or len(parts) == 1
    )


def _as_word(key: str, value: Any) -> str:
    """Quote only what would be read back as something else."""
    if isinstance(value, str):
        if Path(value).is_absolute() and Path(value).is_relative_to(Path.cwd()):
            value = str(Path(value).relative_to(Path.cwd()))
        if value_of(key, value) == value and value.isprintable():
            return str(value)
    return json.dumps(value, ensure_ascii=False)
