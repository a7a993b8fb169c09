"""Prompts as people give them, and probes as both sides run them."""

from maxparity.records.base import Record


class Message(Record):
    role: str
    content: str


class Prompt(Record):
    """Plain text, or messages for the model's chat template."""

    name: str
    text: str | None = None
    messages: list[Message] | None = None
    new_tokens: int = 8


class Probe(Record):
    """A prompt's token ids, followed by the reference's greedy continuation."""

    prompt: Prompt
    prompt_ids: list[int]
    continuation: list[int]
    stopped: bool  # the continuation ends in a stop token
    reply: str  # the continuation as text, without special tokens
    pieces: list[str]  # each token of `ids` as text

    @property
    def name(self) -> str:
        return self.prompt.name

    @property
    def ids(self) -> list[int]:
        return self.prompt_ids + self.continuation
