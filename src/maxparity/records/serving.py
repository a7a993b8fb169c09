"""How a model is served, the requests that it is given, and what a server answers."""

from typing import Literal

from maxparity.records.base import Record

Condition = Literal[
    "previous_request",
    "teacher_forced",
    "incremental_decode",
    "context_limit",
    "long_decode",
    "ragged_prefill",
    "ragged_decode",
    "large_batch",
    "chunked_prefill",
    "prefix_cache",
]
Mode = Literal["alone", "streamed", "logprobs", "concurrent", "sampled", "echo"]


class Runtime(Record):
    """How the candidate is served, with the user's options."""

    max_length: int
    page_size: int = 128
    max_batch_size: int = 1
    chunked_prefill: bool = True
    prefix_caching: bool = False
    graph_capture: bool = False
    overlap: bool = False  # the server prepares a step while the last one runs
    penalties: bool = False  # its sampler was built with them
    has_logprobs: bool = True  # the port's model can compute them
    devices: int = 1
    stop_ids: list[int] | None = None  # None if the candidate has no tokenizer of its own


class Request(Record):
    """A prefix of a probe, prefilled, then decoded along the probe's own tokens."""

    probe: str
    prompt: int  # tokens
    steps: int = 0
    chunk: int = 0  # the most tokens in one prefill pass; 0 for no limit


class Scenario(Record):
    condition: Condition
    requests: list[Request]
    prefill_together: bool = False
    decode_together: bool = False
    prefix_cache: bool = False  # a request may find the pages of those before it


class Exchange(Record):
    """What the server answered to one request."""

    probe: str
    route: str
    mode: Mode = "alone"
    error: str | None = None
    status: int | None = None  # of HTTP, if that is the error
    prompt_ids: list[int] = []
    token_ids: list[int] = []
    text: str | None = None  # None if a parser split it into reasoning or tool calls
    finish_reason: str | None = None
    logprobs: list[float] = []
