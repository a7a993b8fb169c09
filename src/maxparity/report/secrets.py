"""Finds the values that could be secrets: in the environment, in options and in prompts."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

REDACTED = "REDACTED"

_SECRET_NAME = re.compile(
    r"(?i)SECRET|PASSW|CREDENTIAL|APIKEY|(^|_)(?<![BE]OS_)(TOKEN|KEY|PASS|PIN|AUTH)(_|$)"
)
_KEY = r"(?=[\w.~+/=-]*\d)[\w.~+/=-]{11,}[\w=]"  # the digit tells it from a word
# Credentials that are known by their form, wherever they stand. The last group is the secret.
_CREDENTIALS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"\b(hf_[A-Za-z0-9]{20,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|A[KS]IA[A-Z0-9]{16})",
        r"\b((?:sk-|[sr]k_live_|glpat-|xox[a-z]-|AIza|nvapi-|gsk_|pypi-)[\w-]{16,})",
        r"\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----(.+?)(?:-----END|\Z)",
        r"://([^/\s:@]+:[^/\s@]+)@",
        rf"\b(?:Bearer|Basic) ({_KEY}|[\w.~+/=-]{{20,}})",
        rf"""(?i)(?:api[ _-]?key|access[ _-]?key|secret|token)["']?(?: is| ?[:=]) ?["']?({_KEY})""",
        r"""(?i)passw(?:or)?d["']?(?: is| ?[:=]) ?["']?((?=[^\s"']*\d)[^\s"']{6,})""",
    )
]
# In a prompt, so is any long run of letters and digits. Elsewhere that would be a digest.
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20,}")
_WORD_OR_NUMBER = re.compile(r".{,7}|[A-Z]?[a-z_ -]{,15}|[A-Z_]{,15}|[\d.,:]{,11}")
_SWITCH = re.compile(r"(?i).{,3}|true|false|none|null")


def without_credentials(text: str) -> str:
    for pattern in _CREDENTIALS:
        text = pattern.sub(lambda found: found[0].replace(found[1], REDACTED), text)
    return text


def in_prompt(text: str) -> list[str]:
    return [found for pattern in (*_CREDENTIALS, _RANDOM) for found in pattern.findall(text)]


def by_name(values: Mapping[str, object]) -> list[str]:
    """List the variables or options whose name says that they are secret."""
    named = (v for name, v in values.items() if isinstance(v, str) and _SECRET_NAME.search(name))
    return [value for value in named if not _SWITCH.fullmatch(value) and not _is_path(value)]


def in_environment() -> list[str]:
    """Any variable may hold one, unless it is a path, a short word or a small number."""
    return [v for v in os.environ.values() if not (_WORD_OR_NUMBER.fullmatch(v) or _is_path(v))]


def printable_by_a_port() -> list[str]:
    """A log can do without even the values that look like words."""
    return by_name(os.environ) + [v for v in os.environ.values() if len(v) > 5 and not _is_path(v)]


def pattern_of(secrets: Iterable[str], spared: Collection[str] = ()) -> re.Pattern[str]:
    """Match each secret, unless it is part of a `spared` text. A short one is a whole word."""
    public = "\n".join(spared)
    forms = {form for secret in secrets for form in _forms(secret) if form not in public}
    patterns = (
        re.escape(form) if len(form) >= 12 else rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"
        for form in sorted(forms, key=len, reverse=True)
    )
    return re.compile("|".join(patterns) or "(?!)")


def _forms(secret: str) -> Iterator[str]:
    """It may be printed escaped, or be a document of which one line or field is printed."""
    yield from (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1])
    yield from _RANDOM.findall(secret)


def _is_path(value: str) -> bool:
    """A key in base64 may begin with a slash too, but not with the name of a folder."""
    paths = filter(None, value.split(os.pathsep))
    return all(path[0] == "/" and os.path.exists("/" + path.split("/")[1]) for path in paths)
