"""Chats that give a template all that it takes: turns, a system message, tools and options."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from jinja2 import Environment, TemplateError, meta

from maxparity.errors import InputError
from maxparity.records.plan import ModelFiles
from maxparity.records.probes import NOT_TEMPLATE_OPTIONS, Message, Prompt, Tool, ToolCall
from maxparity.reference.probe.probing import encode, encode_all

_SYSTEM = Message(role="system", content="Answer in one word.")
_QUESTION = Message(role="user", content="What colour is grass?")
_TURNS = [
    _QUESTION,
    Message(role="assistant", content="Green."),
    Message(role="user", content="And snow? "),
]
_SCHEMA = {
    "type": "object",
    "properties": {"thing": {"type": "string", "description": "Its name"}},
    "required": ["thing"],
}
_TOOLS = [
    Tool(name="colour", description="Look up a colour", parameters=json.dumps(_SCHEMA)),
    Tool(name="wait", description="Pause", parameters='{"type": "object", "properties": {}}'),
]
# Some templates want an id of nine letters and digits.
_CALL = ToolCall(id="call00001", name="colour", arguments='{"thing": "grass"}')
_CALLED = [
    _QUESTION,
    Message(role="assistant", content="", tool_calls=[_CALL], reasoning_content="I will look."),
    Message(role="tool", content="grün", tool_call_id=_CALL.id),
]
_REASONED = [_QUESTION, Message(role="assistant", content="Green.", reasoning_content="It grows.")]
_VALUES = ("low", "high", False, True)  # tried for each option
_TOGGLES = ("enable_thinking", "thinking")  # MAX's server turns them on with a reasoning_effort
_GIVEN = re.compile(r"\w+_token|add_generation_prompt|raise_exception|strftime_now")
_GENERATION = re.compile(r"{%-?\s*(end)?generation\s*-?%}")  # a tag of transformers' own
_OF_PROCESSOR = "chat_template.json"


class Chats(NamedTuple):
    prompts: list[Prompt]
    gaps: list[str]  # what the template takes, and no prompt could give it


def template_chats(
    tokenizer: Any, model: ModelFiles, given: list[Prompt], max_length: int, vocabulary: int
) -> Chats:
    found = Chats([], [])
    if not tokenizer.chat_template:
        if _OF_PROCESSOR in model.files:
            found.gaps.append(
                f"The chat template is in {_OF_PROCESSOR}, which only a processor reads. Save it "
                "as chat_template.jinja too."
            )
        return found
    for forms in _wanted(tokenizer, given, found.gaps):
        try:
            prompt = _first_accepted(tokenizer, forms)
            (ids,) = encode_all(tokenizer, [prompt], max_length)
        except InputError as error:
            found.gaps.append(str(error))
            continue
        if max(ids) < vocabulary:
            found.prompts.append(prompt)
        else:
            found.gaps.append(
                f"Prompt {prompt.name} has token id {max(ids)}, and the model has {vocabulary} "
                "embeddings. Save the tokenizer that belongs to it."
            )
    return found


def _wanted(tokenizer: Any, given: list[Prompt], gaps: list[str]) -> Iterator[list[Prompt]]:
    """Yield the forms of each chat, the fullest first."""
    templates = tokenizer.chat_template
    source = "".join(templates.values()) if isinstance(templates, dict) else templates
    try:
        parser = Environment(extensions=["jinja2.ext.loopcontrols"])
        variables = meta.find_undeclared_variables(parser.parse(_GENERATION.sub("", source)))
    except TemplateError as error:
        gaps.append(f"The chat template's options cannot be listed: {error}. Correct it.")
        variables = set()
    yield _forms("dialogue", _TURNS, new_tokens=8)
    tools = _TOOLS if "tools" in variables else []
    if tools:
        forms = _forms("tools", [_QUESTION], tools=tools)
        if _ids(tokenizer, built_in := _first_accepted(tokenizer, forms)) and not any(
            _shows_tools(tokenizer, prompt) for prompt in (built_in, *given)
        ):
            gaps.append(
                "The chat template reads tools, and no probe's tools change its text. Add a chat "
                "whose tools do to 'prompts'."
            )
        yield forms
    if "tool_calls" in source:
        yield _forms("tool-call", _CALLED, tools=tools[:1])
    if "reasoning_content" in source:
        # A template may keep the reasoning of every turn, or of the last one alone.
        chats = ([*_REASONED, *_REASONED], [*_REASONED, _QUESTION])
        yield [form for chat in chats for form in _forms("reasoning", chat)]
    for name in sorted(variables - NOT_TEMPLATE_OPTIONS):
        if not _GIVEN.fullmatch(name) and (prompt := _with_option(tokenizer, name, variables)):
            yield [prompt]


def _forms(name: str, messages: list[Message], new_tokens: int = 1, **more: Any) -> list[Prompt]:
    """A template may refuse a system message."""
    return [
        Prompt(name=name, messages=chat, new_tokens=new_tokens, for_server=True, **more)
        for chat in ([_SYSTEM, *messages], messages)
    ]


def _first_accepted(tokenizer: Any, forms: list[Prompt]) -> Prompt:
    return next((form for form in forms if _ids(tokenizer, form)), forms[-1])


def _shows_tools(tokenizer: Any, prompt: Prompt) -> bool:
    return _ids(tokenizer, prompt) != _ids(tokenizer, prompt.model_copy(update={"tools": []}))


def _with_option(tokenizer: Any, name: str, variables: set[str]) -> Prompt | None:
    """Find a chat and a value with which the variable changes the prompt."""
    beside = {key: True for key in _TOGGLES if key in variables and name == "reasoning_effort"}
    for messages, tools in (([_QUESTION], []), ([*_REASONED, _QUESTION], []), (_CALLED, _TOOLS)):
        for form in _forms(f"option-{name}", messages, tools=tools[:1]):
            plain = _ids(tokenizer, _setting(form, beside))
            for value in _VALUES if plain and name not in _TOGGLES else _VALUES[2:]:
                prompt = _setting(form, beside | {name: value})
                if plain and _ids(tokenizer, prompt) not in (None, plain):
                    return prompt
    return None


def _setting(prompt: Prompt, options: dict[str, Any]) -> Prompt:
    return prompt.model_copy(update={"template_options": json.dumps(options)})


def _ids(tokenizer: Any, prompt: Prompt) -> list[int] | None:
    try:
        return encode(tokenizer, prompt)
    except InputError:
        return None
