"""Prompts as people give them, and probes as both sides run them."""

import json
from typing import Any

from maxparity.records.base import Record

# The arguments of apply_chat_template, and of MAX's functions around it.
NOT_TEMPLATE_OPTIONS = frozenset((
    "self", "prompt", "messages", "conversation", "conversations", "tools", "chat_template",
    "tokenize", "padding", "truncation", "max_length", "return_tensors", "return_dict",
    "return_assistant_tokens_mask", "tokenizer_kwargs",
))  # fmt: skip

Json = str  # Parquet would keep neither an object's order of keys nor its mixed types


class Tool(Record):
    name: str
    description: str | None = None
    parameters: Json = "{}"
    strict: bool = False


class ToolCall(Record):
    id: str | None = None
    name: str
    arguments: Json = "{}"


class Message(Record):
    role: str
    content: str
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None


class Prompt(Record):
    """Plain text, or messages for the model's chat template."""

    name: str
    text: str | None = None
    messages: list[Message] | None = None
    tools: list[Tool] = []
    template_options: Json = "{}"
    new_tokens: int = 8
    ids: list[int] | None = None  # a stored dump's, in place of text
    crosses: int | None = None  # the length, named by the config, that it was made to pass
    for_server: bool = False  # it goes to the tokenizer and the server alone, and is never dumped

    def chat(self, for_template: bool = False) -> dict[str, Any]:
        """Return OpenAI's request fields, or what a server makes of them for the template.

        A template may print a tool as JSON. So its keys are those that MAX's server hands on, in
        the same order.
        """
        fields: dict[str, Any] = {
            "messages": [_message(message, for_template) for message in self.messages or []],
            "tools": [_tool(tool, for_template) for tool in self.tools],
            "chat_template_kwargs": json.loads(self.template_options),
        }
        return {key: value for key, value in fields.items() if value}


def _message(message: Message, for_template: bool) -> dict[str, Any]:
    fields = message.model_dump(exclude_none=True, exclude={"tool_calls"})
    for call in message.tool_calls:
        arguments = json.loads(call.arguments) if for_template else call.arguments
        function = {"function": {"name": call.name, "arguments": arguments}}
        named = call.model_dump(include={"id"}, exclude_none=True)
        fields.setdefault("tool_calls", []).append(function | named | {"type": "function"})
    return fields


def _tool(tool: Tool, for_template: bool) -> dict[str, Any]:
    described = tool.model_dump(include={"description"}, exclude_none=not for_template)
    rest = {"name": tool.name, "parameters": json.loads(tool.parameters), "strict": tool.strict}
    return {"type": "function", "function": described | rest}


class Choice(Record):
    token: int
    logprob: float


class Prefix(Record):
    """A prompt cut short, and its token ids."""

    prompt: Prompt
    ids: list[int]


class Probe(Record):
    """A prompt's token ids, followed by the reference's greedy continuation."""

    prompt: Prompt
    prompt_ids: list[int]
    continuation: list[int]
    stopped: bool  # the continuation ends in a stop token
    reply: str  # the continuation as text, without special tokens
    pieces: list[str]  # each token of `ids` as text
    choices: list[list[Choice]] = []  # the reference's best tokens at each step
    prefixes: list[Prefix] = []  # the shortest first
    is_brief: bool = False  # dumps keep few of its rows

    @property
    def name(self) -> str:
        return self.prompt.name

    @property
    def ids(self) -> list[int]:
        return self.prompt_ids + self.continuation


class Tables(Record):
    """The parts of a model that its input picks from: rows of embeddings, and experts.

    With the defaults, a dump forces no token through any.
    """

    vocabulary: int = 0  # the logits that are compared; a candidate's further ones are padding
    rows: int = 0  # of the embedding, that an id can pick
    reserved: list[int] = []  # ids that are no text, such as the placeholder of an image
    lookup_length: int = 0  # of a pass through the embeddings, which covers any learned positions
    experts: int = 0  # in each mixture
    steered_length: int = 0  # of a pass whose tokens are steered to them
