"""Takes local paths and credentials out of what is meant to be shared."""

import getpass
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from maxparity.plan.config import user_path
from maxparity.records.plan import Plan
from maxparity.records.probes import Probe
from maxparity.store.layout import PACKAGE
from maxparity.store.tables import R

_NOBODY_IN_PARTICULAR = ("root", "max", "user")
_PATH_KEYS = ("model", "prompts", "reference", "reference_architectures", "reference_python")
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSWORD|API_KEY|CREDENTIAL")
_SECRETS = re.compile(
    r"\bhf_[A-Za-z0-9]{20,}|(?<=Bearer )[\w.~+/=-]+|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)"
)


class Scrubber:
    _user: re.Pattern[str] | None = None

    def __init__(self, plan: Plan) -> None:
        places = {
            Path.home(): "~",
            Path.cwd(): ".",
            Path(sys.prefix): "$ENV",
            PACKAGE: "$MAXPARITY",
            plan.reference.environment.python.parents[1]: "$ENV",
            plan.candidate.environment.python.parents[1]: "$ENV",
            **({plan.control.path: "$CONTROL"} if plan.control else {}),
            plan.reference.model.path: "$REFERENCE",
            plan.candidate.model.path: "$MODEL",
            plan.out: "$OUT",
            plan.store: "$STORE",
        }
        given = {key: plan.config.get(key) for key in _PATH_KEYS} | {
            name: plan.candidate.max_args[name][0] for name in plan.candidate.max_arg_files
        }
        given["ir"] = plan.candidate.debug.get("ir-output-dir")
        for key, text in given.items():
            if text and user_path(text).exists():
                places.setdefault(user_path(text), f"${key.upper()}")
        for folder in (*plan.reference.environment.paths, *plan.candidate.environment.paths):
            if not any(map(folder.is_relative_to, places)):
                places[folder] = "$PYTHONPATH"
        if plan.candidate.port:
            places[plan.candidate.port.source] = "$PORT"
        self._values = [v for k, v in plan.candidate.max_args.items() if _is_secret(k, v)]
        self._names = {str(path): name for path, name in places.items() if len(path.parts) > 1}
        self.variables = sorted({name[1:] for name in places.values() if name[0] == "$"})
        paths = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        # Entries in a shared store may carry the home folder of whoever built them.
        self._paths = re.compile(rf"(?<![\w.])(?:{paths}|/(?:home|Users)/[\w.-]+)(?![\w-])")
        self._values += [
            v for k, v in os.environ.items() if _SECRET_NAME.search(k) and len(v) >= 12
        ]

        # A finding quotes a few tokens of a prompt, which may be part of a secret in it.
        prompts = " ".join(prompt.model_dump_json() for prompt in plan.prompts)
        quoted = [*_SECRETS.findall(prompts), *(v for v in self._values if v in prompts)]
        self._values += quoted + [v[at : at + 6] for v in quoted for at in range(len(v) - 5)]
        with suppress(KeyError, OSError):
            if (user := getpass.getuser()) not in _NOBODY_IN_PARTICULAR:
                self._user = re.compile(
                    rf"(?<=[/=]){re.escape(user)}(?!\w)|\b{re.escape(user)}(?=@)"
                )

    def values(self, value: Any) -> Any:
        """Scrub every string of a JSON value. Escaped first, a path or a secret could be missed."""
        if isinstance(value, dict):
            return {
                key: "REDACTED" if _is_secret(key, item) else self.values(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.values(item) for item in value]
        return self(value) if isinstance(value, str) and len(value) > 4 else value

    def record(self, record: R) -> R:
        return type(record).model_validate(self.values(record.model_dump()))

    def probe(self, probe: Probe) -> Probe:
        """A secret would be spread over several tokens, so a probe that holds one shows none."""
        text = "".join(probe.pieces)
        hidden = {"pieces": ["\u2588"] * len(probe.pieces), "prefixes": []}
        return probe if self(text) == text else self.record(probe.model_copy(update=hidden))

    def __call__(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, "REDACTED")
        text = self._paths.sub(lambda m: self._names.get(m[0], "~"), _SECRETS.sub("REDACTED", text))
        return self._user.sub("USER", text) if self._user else text


def _is_secret(name: str, value: object) -> bool:
    return (
        isinstance(value, str)
        and bool(re.search(r"(?i)api_key|secret|password|_token$", name))
        and len(value) >= 12
    )
