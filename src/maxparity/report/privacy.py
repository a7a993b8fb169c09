"""Takes local paths and secrets out of what is shown. Nothing is decided on its result."""

import getpass
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from maxparity.records.base import Record
from maxparity.records.plan import Candidate, Plan, Reference
from maxparity.report import secrets
from maxparity.store.files import user_path
from maxparity.store.layout import PACKAGE
from maxparity.store.tables import R

_NOBODY_IN_PARTICULAR = ("root", "max", "user")
_PATH_KEYS = ("model", "prompts", "reference", "reference_architectures", "reference_python")
_NAMES = ("cause", "probe", "site", "sites", "slice", "tap")  # fields that programs look up
# A secret is spread over several tokens, so a probe that holds one shows none of its tokens.
_TOKEN_TEXTS = ("pieces", "context", "reply", "text")
_TOKEN_IDS = ("ids", "prompt_ids", "token_ids", "continuation")
_BLOCK = "\u2588"
_FRAGMENT = re.compile(r"\w{6,}")


class Scrubber:
    _user: re.Pattern[str] | None = None

    def __init__(self, plan: Plan, sites: Collection[str] = ()) -> None:
        """No part of the name of one of the `sites` is taken for a secret."""
        places = _places(plan)
        self._names = {str(path): name for path, name in places.items() if len(path.parts) > 1}
        self.variables = sorted({name[1:] for name in places.values() if name[0] == "$"})
        paths = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        # Entries in a shared store may carry the home folder of whoever built them.
        self._paths = re.compile(rf"(?<![\w.])(?:{paths}|/(?:home|Users)/[\w.-]+)(?![\w-])")
        with suppress(KeyError, OSError):
            if (user := getpass.getuser()) not in _NOBODY_IN_PARTICULAR:
                self._user = re.compile(
                    rf"(?<=[/=]){re.escape(user)}(?!\w)|\b{re.escape(user)}(?=@)"
                )

        prompts = {p.name: "\n".join(_texts(p.model_dump())) for p in plan.prompts}
        named = secrets.by_name(os.environ) + secrets.by_name(plan.candidate.max_args)
        # A variable often names the model or its revision, which the reader has to know.
        stated = "\n".join(_texts([plan.config, plan.hardware, plan.candidate.model.commit]))
        unnamed = [value for value in secrets.in_environment() if value not in stated]
        quoted = [found for text in prompts.values() for found in secrets.in_prompt(text)]
        self._secrets = secrets.pattern_of(named + unnamed + quoted, [*sites, *self._names])
        held = {name: self._secrets.findall(text) for name, text in prompts.items()}
        self._private = {name for name, found in held.items() if found}
        self._quoted, self._sites = "\n".join(_texts(held)), "\n".join(sites)

    def __call__(self, text: str) -> str:
        text = self._secrets.sub(secrets.REDACTED, secrets.without_credentials(text))
        text = _FRAGMENT.sub(self._unless_quoted, text) if self._quoted else text
        text = self._paths.sub(lambda found: self._names.get(found[0], "~"), text)
        return self._user.sub("USER", text) if self._user else text

    def record(self, record: R) -> R:
        kinds = type(record).model_fields
        own = {name: value for name, value in record if not _is_choice(kinds[name].annotation)}
        if isinstance(record, Candidate | Reference):  # it has paths, and digests of variables
            own["changed"] = {}
        return record.model_copy(update=self.values(own))

    def values(self, value: Any) -> Any:
        """Scrub every string of a value. Escaped first, a path or a secret could be missed."""
        match value:
            case Record():
                return self.record(value)
            case dict():
                own = {k: v if k in _NAMES else self.values(v) for k, v in value.items()}
                return _without_tokens(own) if self._is_private(value) else own
            case list():
                return list(map(self.values, value))
            case Path():
                return Path(self(str(value)))
            case str() if len(value) > 3:
                return self(value)
        return value

    def shared(self, row: dict[str, Any]) -> dict[str, Any]:
        """Scrub a row for the bundle, where a token's id would give its text away."""

        def without_ids(value: Any) -> Any:
            if isinstance(value, dict):
                hidden = _TOKEN_IDS if self._is_private(value) else ()
                return {k: [] if k in hidden else without_ids(v) for k, v in value.items()}
            return list(map(without_ids, value)) if isinstance(value, list) else value

        return dict(self.values(without_ids(row)))

    def _is_private(self, fields: dict[str, Any]) -> bool:
        """Say whether they are those of a probe that holds a secret, or of a result for one."""
        name = dict(fields["prompt"])["name"] if "pieces" in fields and "prompt" in fields else None
        return str(fields.get("probe", name)) in self._private

    def _unless_quoted(self, word: re.Match[str]) -> str:
        """A finding quotes a few tokens of a prompt, which may be part of a secret in it."""
        is_part = word[0] in self._quoted and word[0] not in self._sites
        return secrets.REDACTED if is_part else word[0]


def without_environment(log: str, plan: Plan) -> str:
    """Hide the variables that a port may have printed. Paths stay whole, to be replaced later."""
    printed = secrets.pattern_of(secrets.printable_by_a_port(), list(map(str, _places(plan))))
    return printed.sub(secrets.REDACTED, secrets.without_credentials(log))


def _places(plan: Plan) -> dict[Path, str]:
    """Say what stands for each local path."""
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
    return places


def _without_tokens(fields: dict[str, Any]) -> dict[str, Any]:
    texts = {name: fields[name] for name in _TOKEN_TEXTS if fields.get(name)}
    hidden = {k: [_BLOCK] * len(v) if isinstance(v, list) else _BLOCK for k, v in texts.items()}
    return fields | hidden


def _is_choice(kind: object) -> bool:
    return get_origin(kind) is Literal or any(map(_is_choice, get_args(kind)))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
