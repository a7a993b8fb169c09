"""Reads a chat from OpenAI's request fields. What would be dropped is refused."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import ValidationError

from maxparity.errors import InputError, did_you_mean
from maxparity.records.probes import NOT_TEMPLATE_OPTIONS, Message, Prompt, Tool, ToolCall

CHAT_FIELDS = ("system", "tools", "chat_template_kwargs")  # beside `messages`
# Fields of a request that change its prompt, and what to do without each.
_AS_OPTION = "Put the template's own option under chat_template_kwargs."
_NO_MEDIA = "Images, video and audio cannot be checked yet. Remove it."
UNSUPPORTED = {
    **dict.fromkeys(("reasoning", "reasoning_effort", "enable_thinking", "thinking"), _AS_OPTION),
    **dict.fromkeys(("add_generation_prompt", "continue_final_message", "documents"), _AS_OPTION),
    **dict.fromkeys(("image", "images", "image_url", "video", "videos", "audio"), _NO_MEDIA),
    **dict.fromkeys(("functions", "function_call"), "Write it as tools and tool_calls."),
    **dict.fromkeys(("system_prompt", "instructions"), "Call it system."),
    **dict.fromkeys(("suffix", "prompt_tokens", "add_special_tokens"), "Write it into the text."),
    "truncate_prompt_tokens": "Shorten the text instead.",
    "chat_template": "Save the template in the model's folder.",
}
# These label a request or shape its answer, and every probe is answered greedily.
_INERT = (
    "id", "name", "metadata", "model", "user", "store", "n", "seed", "stream", "stream_options",
    "max_tokens", "max_completion_tokens", "temperature", "top_k", "top_p", "min_p", "stop",
    "frequency_penalty", "presence_penalty", "repetition_penalty", "logit_bias", "logprobs",
    "top_logprobs", "parallel_tool_calls",
)  # fmt: skip
_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "root")


def refuse_unsupported(fields: Mapping[str, Any], place: str) -> None:
    for key, remedy in UNSUPPORTED.items():
        if fields.get(key) not in (None, "", []):
            raise InputError(f"{place}: '{key}' would change the prompt, and is not read. {remedy}")


def read_chat(name: str, request: Mapping[str, Any], place: str) -> Prompt:
    known = ("messages", "prompt", "text", "tool_choice", *CHAT_FIELDS, *_INERT)
    fields = _fields(request, known, f"{place}: the chat", "Remove it, or put it under metadata.")
    if fields.get("tool_choice", "auto") != "auto":
        raise InputError(f"{place}: tool_choice can only be 'auto'. Remove it.")
    messages = _list(fields["messages"], f"{place}: messages")
    if "system" in fields:
        messages = [{"role": "system", "content": fields["system"]}, *messages]
    try:
        return Prompt(
            name=name,
            messages=[_message(message, place) for message in messages],
            tools=[_tool(t, place) for t in _list(fields.get("tools", []), f"{place}: tools")],
            template_options=_options(fields.get("chat_template_kwargs", {}), place),
        )
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{place}: '{problem['loc'][0]}' is wrong. {problem['msg']}.") from None


def _message(given: Any, place: str) -> Message:
    fields = _fields(given, (*Message.model_fields, "reasoning"), f"{place}: a message")
    if "reasoning" in fields:  # as MAX's server calls it in its answers
        fields.setdefault("reasoning_content", fields.pop("reasoning"))
    calls = _list(fields.get("tool_calls", []), f"{place}: tool_calls")
    if "role" not in fields or not (calls or "content" in fields):
        raise InputError(f"{place}: each message needs a role and text content.")
    if fields["role"] not in _ROLES:
        raise InputError(f"{place}: the role {fields['role']!r} is none of {', '.join(_ROLES)}.")
    fields["content"] = _text(fields.get("content", ""), place)
    fields["tool_calls"] = [_call(call, place) for call in calls]
    return Message(**fields)


def _text(content: Any, place: str) -> Any:
    if not isinstance(content, list):
        return content
    for part in content:
        if isinstance(part, Mapping) and part.get("type", "text") != "text":
            raise InputError(f"{place}: a message has a part of type {part['type']!r}. {_NO_MEDIA}")
    if len(content) != 1:
        raise InputError(
            f"{place}: a message has {len(content)} parts, which servers and templates join in "
            "different ways. Give its content as one text."
        )
    return _fields(content[0], ("type", "text"), f"{place}: a part of a message").get("text")


def _tool(given: Any, place: str) -> Tool:
    fields = _function(given, (), Tool.model_fields, f"{place}: a tool")
    fields["parameters"] = _as_json(fields.get("parameters", {}), f"{place}: a tool's parameters")
    return Tool(**fields)


def _call(given: Any, place: str) -> ToolCall:
    fields = _function(given, ("id", "index"), ("name", "arguments"), f"{place}: a tool call")
    arguments = _as_json(fields.get("arguments") or {}, f"{place}: a tool call's arguments")
    return ToolCall(**fields | {"id": given.get("id"), "arguments": arguments})


def _function(
    given: Any, beside: Collection[str], known: Collection[str], what: str
) -> dict[str, Any]:
    is_function = isinstance(given, Mapping) and given.get("type", "function") == "function"
    if not (is_function and "function" in given):
        form = '{"type": "function", "function": {"name": ...}}'
        raise InputError(f"{what} must have the form {form}.")
    _fields(given, ("type", "function", *beside), what)
    return _fields(given["function"], known, what)


def _options(given: Any, place: str) -> str:
    options = _as_json(given, f"{place}: chat_template_kwargs")
    if taken := sorted(NOT_TEMPLATE_OPTIONS.intersection(json.loads(options))):
        raise InputError(
            f"{place}: chat_template_kwargs has '{taken[0]}', which is no option of a template. "
            "Remove it."
        )
    return options


def _as_json(given: Any, what: str) -> str:
    """Take an object, or its JSON."""
    try:
        value = json.loads(given) if isinstance(given, str) else given
        if isinstance(value, dict):
            return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{what} must be a JSON object ({error}).") from None
    raise InputError(f"{what} must be a JSON object.")


def _list(given: Any, what: str) -> list[Any]:
    if not isinstance(given, list):
        raise InputError(f"{what} must be a list.")
    return given


def _fields(
    given: Any, known: Collection[str], what: str, remedy: str = "Remove it."
) -> dict[str, Any]:
    """Return those that hold something. A client's log has null or [] for the rest."""
    if not isinstance(given, Mapping):
        raise InputError(f"{what} must be an object with fields.")
    fields = {key: value for key, value in given.items() if value not in (None, [])}
    refuse_unsupported({key: fields[key] for key in fields if key not in known}, what)
    for key in (key for key in fields if key not in known):
        hint = did_you_mean(str(key), list(known)) or f" {remedy}"
        raise InputError(f"{what} has the unknown field '{key}', which may change it.{hint}")
    return fields
