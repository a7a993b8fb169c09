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
    ids: list[int] | None = None  # a stored dump's, in place of text
    crosses: int | None = None  # the length, named by the config, that it was made to pass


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
