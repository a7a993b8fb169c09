"""The built-in prompts and the user's prompt file."""

import json
import re
from pathlib import Path
from typing import Any

from maxparity.errors import InputError
from maxparity.plan.settings.chats import CHAT_FIELDS, UNSUPPORTED, read_chat, refuse_unsupported
from maxparity.plan.settings.sheets import read_sheet
from maxparity.plan.settings.text_files import read_text, read_yaml
from maxparity.records.probes import Prompt

MAX_PROMPTS = 64

_KEYS = ("prompt", "text", "messages")
_OPENINGS = ("prompt", "messages", "model", *CHAT_FIELDS)  # of JSON lines, whatever the suffix
_FORMS = '{"prompt": "..."} or {"messages": [{"role": "user", "content": "..."}]}'
Items = list[tuple[str, Any]]  # each with where it is


def read_prompts(path: Path) -> list[Prompt]:
    """The file's suffix says how it is read."""
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        items = _tabled(path)
    elif suffix in (".yaml", ".yml"):
        items = _listed(path, read_yaml(path))
    elif suffix == ".json":
        items = _listed(path, _parse(read_text(path), str(path)))
    else:
        items = _by_line(path)
    if not 0 < len(items) <= MAX_PROMPTS:
        raise InputError(f"{path} holds {len(items)} prompts. Give from 1 to {MAX_PROMPTS}.")
    return [_prompt(f"user-{n}", item, place) for n, (place, item) in enumerate(items, 1)]


def _by_line(path: Path) -> Items:
    text = read_text(path)
    numbered = enumerate(text.split("\n"), 1)
    lines = [(f"{path}, line {n}", line) for n, line in numbered if line.strip()]
    is_json = text.lstrip().startswith(tuple(f'{{"{key}"' for key in _OPENINGS))
    if is_json or path.suffix.lower() in (".jsonl", ".ndjson"):
        return [(place, _parse(line, place)) for place, line in lines]
    return list(lines)


def _listed(path: Path, whole: Any) -> Items:
    if isinstance(whole, dict) and "prompts" in whole:
        for key in (key for key in (*CHAT_FIELDS, *UNSUPPORTED) if key in whole):
            raise InputError(f"{path}: '{key}' stands beside 'prompts'. Give it in each prompt.")
        whole = whole["prompts"]
    listed = whole if isinstance(whole, list) and not _is_chat(whole) else [whole]
    return [(f"{path}, item {n}", item) for n, item in enumerate(listed, 1)]


def _tabled(path: Path) -> Items:
    items: Items = []
    for place, row in read_sheet(path, (*_KEYS, "prompts")):
        read = (*CHAT_FIELDS, *UNSUPPORTED, "messages")
        item: dict[str, Any] = {key: row[key] for key in read if row.get(key, "").strip()}
        item |= {key: _parse(item[key], place) for key in ("messages", "tools") if key in item}
        if isinstance(item.get("messages"), dict):  # the cell holds a whole request
            item |= item.pop("messages")
        text = row.get("prompt") or row.get("text") or row.get("prompts")
        items.append((place, {"prompt": text} | item))
    return items


def _parse(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{place}: not valid JSON ({error.msg}). Expected {_FORMS}.") from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{place}: too deeply nested, or too long a number. Expected {_FORMS}."
        ) from None


def _is_chat(item: Any) -> bool:
    return isinstance(item, list) and bool(item) and isinstance(item[0], dict) and "role" in item[0]


def _prompt(name: str, item: Any, place: str) -> Prompt:
    fields = item if isinstance(item, dict) else {"prompt": item}
    if re.search(
        "[\ud800-\udfff]", json.dumps(item, ensure_ascii=False, default=str, skipkeys=True)
    ):
        raise InputError(f"{place} holds half of a character, a lone surrogate. Remove it.")
    content = next((fields[key] for key in ("messages", "prompt", "text") if fields.get(key)), None)
    if isinstance(content, str) and content.strip():
        if not any(fields.get(key) for key in CHAT_FIELDS):
            refuse_unsupported(fields, place)
            return Prompt(name=name, text=content)
        content = [{"role": "user", "content": content}]
    if _is_chat(content):
        return read_chat(name, fields | {"messages": content}, place)
    raise InputError(f"{place}: no prompt found. Expected {_FORMS}.")
