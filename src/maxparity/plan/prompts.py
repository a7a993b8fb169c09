"""The built-in prompts and the user's prompt file."""

import codecs
import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from maxparity.errors import InputError
from maxparity.records.probes import Prompt

MAX_FILE_BYTES = 1 << 20
MAX_PROMPTS = 64

_BYTE_ORDER_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_FORMS = '{"prompt": "..."} or {"messages": [{"role": "user", "content": "..."}]}'


def read_text(path: Path) -> str:
    """Read a file that a person saved: UTF-8, or anything with a byte order mark."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB. Shorten it.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    encoding = next((e for mark, e in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_prompts(path: Path) -> list[Prompt]:
    """Read one prompt a line, JSON Lines, or a JSON list."""
    text = read_text(path)
    lines = [(f"line {n}", line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    suffix = path.suffix.lower()
    if suffix == ".json":
        whole = _parse(text, str(path))
        listed = whole if isinstance(whole, list) and not _is_chat(whole) else [whole]
        items = [(f"item {n}", item) for n, item in enumerate(listed, 1)]
    elif suffix in (".jsonl", ".ndjson") or text.lstrip().startswith(('{"prompt"', '{"messages"')):
        items = [(place, _parse(line, f"{path}, {place}")) for place, line in lines]
    else:
        items = list(lines)
    if not 0 < len(items) <= MAX_PROMPTS:
        raise InputError(f"{path} holds {len(items)} prompts. Give from 1 to {MAX_PROMPTS}.")
    return [
        _prompt(f"user-{n}", item, f"{path}, {place}") for n, (place, item) in enumerate(items, 1)
    ]


def _parse(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{place}: not valid JSON ({error.msg}). Expected {_FORMS}.") from None


def _is_chat(item: Any) -> bool:
    return isinstance(item, list) and bool(item) and isinstance(item[0], dict) and "role" in item[0]


def _prompt(name: str, item: Any, place: str) -> Prompt:
    if isinstance(item, dict):
        item = item.get("messages", item.get("prompt", item.get("text")))
    if isinstance(item, str) and item.strip():
        return Prompt(name=name, text=item)
    if _is_chat(item):
        try:
            return Prompt(name=name, messages=item)
        except ValidationError:
            raise InputError(f"{place}: each message needs a role and text content.") from None
    raise InputError(f"{place}: no prompt found. Expected {_FORMS}.")
