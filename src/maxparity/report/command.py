"""The commands that a report prints. Each is whole, and stops if a path of it is not set."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from maxparity.plan.port import port_folder
from maxparity.plan.settings.as_typed import value_of
from maxparity.plan.settings.config import Config
from maxparity.records.plan import Plan
from maxparity.report.privacy import Scrubber
from maxparity.store.layout import FIX_PATCH

_OF_THIS_MACHINE = ("out", "store", "fresh", "devices", "encoding", "debug")
_NO_OTHER_SETTINGS = ("--configfile", "/dev/null")  # or a maxparity.yaml would be read too
_VARIABLES = {
    "PORT": "the port",
    "MODEL": "the model's folder",
    "REFERENCE": "the reference",
    "CONTROL": "the control model's folder",
    "PROMPTS": "the file of prompts",
    "ENV": "the Python environment",
    "OUT": "the folder of this report",
    "STORE": "the store",
}


@dataclass(frozen=True)
class Command:
    purpose: str
    text: str

    @property
    def legend(self) -> str:
        """Say what its variables stand for."""
        names = dict.fromkeys(re.findall(r'"\$\{(\w+):\?', self.text))
        told = [f"{name} to {_VARIABLES.get(name, f'your {name.lower()}')}" for name in names]
        return f"The page holds no local path, so first set {', and '.join(told)}." if told else ""


def reproduce_command(plan: Plan) -> str:
    return _run(plan, _settings(plan), _NO_OTHER_SETTINGS, None)


def shared_command(plan: Plan, scrub: Scrubber) -> str:
    """Repeat the run on another machine."""
    options = [*_NO_OTHER_SETTINGS, "--require-version", version("maxparity")]
    return _run(plan, _settings(plan), options, scrub)


def rerun_command(plan: Plan, changes: Mapping[str, Any], scrub: Scrubber | None) -> str:
    """Run again in the same folder and store, so that only what is stale is computed."""
    settings = _settings(plan.model_copy(update={"config": plan.config | dict(changes)}))
    places = {"out": _near(str(plan.out)), "store": _near(str(plan.store))}
    settings |= {key: path for key, path in places.items() if path != getattr(Config(), key)}
    return _run(plan, settings, _NO_OTHER_SETTINGS, scrub)


def miniature_command(plan: Plan) -> str:
    """Check the same port on a miniature, and leave this run's report alone."""
    changes = {"miniature": True, "layers": None, "reference": None, "serve_url": None}
    apart = plan.model_copy(update={"out": plan.out.with_name(f"{plan.out.name}-miniature")})
    return rerun_command(apart, changes | {"compile": "auto"}, None)


def apply_command(port: Path, out: Path) -> str:
    folder, patch = (join([path], None) for path in (port_folder(port), out / FIX_PATCH))
    return f"patch -p1 -d {folder} < {patch}"


def join(words: Sequence[str | Path], scrub: Scrubber | None) -> str:
    return " ".join(_quote(_near(str(word)), scrub) for word in words)


def as_it_ran(plan: Plan) -> Plan:
    """The target check_graph forbids a compile, which the settings alone do not say."""
    is_barred = plan.compile == "never" and not plan.candidate.model.part
    return (
        plan.model_copy(update={"config": plan.config | {"compile": "never"}})
        if is_barred
        else plan
    )


def _settings(plan: Plan) -> dict[str, Any]:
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
    return settings


def _run(
    plan: Plan, settings: Mapping[str, Any], options: Sequence[str], scrub: Scrubber | None
) -> str:
    words = [*options, *(f"{key}={_as_word(key, value)}" for key, value in settings.items())]
    variables = [f"{name}={_quote(value, scrub)}" for name, value in plan.settings.items()]
    return " ".join([*variables, "maxparity run", *(_quote(word, scrub) for word in words)])


def _quote(word: str, scrub: Scrubber | None) -> str:
    """A scrubbed word has a variable for each local path."""
    if scrub is None:
        return shlex.quote(word)
    parts = re.split(rf"\$({'|'.join(scrub.variables)})\b", scrub(word))
    return "".join(
        f'"${{{part}:?set it to your own path}}"' if at % 2 else shlex.quote(part)
        for at, part in enumerate(parts)
        if part or len(parts) == 1
    )


def _near(text: str) -> str:
    path = Path(text)
    is_near = path.is_absolute() and path.is_relative_to(Path.cwd()) and Path.cwd() != Path("/")
    return str(path.relative_to(Path.cwd())) if is_near else text


def _as_word(key: str, value: Any) -> str:
    """Quote only what would be read back as something else."""
    if isinstance(value, str):
        value = _near(value)
        if value_of(key, value) == value and value.isprintable():
            return str(value)
    return json.dumps(value, ensure_ascii=False)
