"""What serve_check plays, measures and concludes."""

from typing import Literal

from maxparity.records.base import Record
from maxparity.records.coverage import Reach
from maxparity.records.long_context import FarFault
from maxparity.records.verdict import Figure, Finding, VerdictName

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
    "long_context",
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


class Miss(Record):
    """The first logits of a scenario that are outside the noise."""

    request: int
    step: int  # 0 in prefill
    position: int
    error: float
    limit: float
    raised: str | None = None  # the model raised this in place of giving logits


class Origin(Record):
    """Where the tapped model first goes wrong in a scenario."""

    site: str
    tap: str
    step: int
    position: int
    error: float | None  # None if other token ids reached the embedding


class OptionTried(Record):
    flag: str  # of `max serve`
    cures: bool


class Attribution(Record):
    """What was tried after a failure."""

    options: list[OptionTried] = []
    control_fails: bool | None = None  # None if the control could not be tried
    control_detail: str = ""


class Failure(Attribution):
    scenario: Scenario
    miss: Miss
    shortest: Scenario
    shortest_miss: Miss
    repeats: bool
    figures: list[Figure] = []
    tapped_agrees: bool | None = None  # whether the tapped model fails as well
    origin: Origin | None = None
    far: FarFault | None = None  # in the condition long_context


class Subcheck(Record):
    name: str
    state: Literal["passed", "failed", "not run", "undecided"]
    detail: str


class Stepping(Record):
    """The outcome of driving the untapped model directly."""

    runtime: Runtime
    subchecks: list[Subcheck]
    failures: list[Failure]
    reached: list[Reach] = []


class OwnDecoding(Record):
    """How the reference fares against itself when it is stepped."""

    note: str | None = None  # None if its cached decoding gives what its whole prefill does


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


class Mismatch(Attribution):
    """One way in which the server differs from the reference."""

    cause: str
    detail: str
    probe: str = ""  # empty if no request shows it
    mode: Mode = "alone"
    repeats: bool = True
    step: int | None = None
    shortest: str = ""  # the shortest request that shows it: its route, and its body as JSON
    prompt_tokens: int | None = None  # in that request


class Served(Record):
    subchecks: list[Subcheck]
    mismatches: list[Mismatch]
    notes: list[str]
    reached: list[Reach] = []

    def __add__(self, other: "Served") -> "Served":
        return Served(
            subchecks=self.subchecks + other.subchecks,
            mismatches=self.mismatches + other.mismatches,
            notes=self.notes + other.notes,
            reached=self.reached + other.reached,
        )


class ServingResult(Record):
    subchecks: list[Subcheck]
    verdict: VerdictName
    findings: list[Finding]
    notes: list[str]
    failures: list[Failure] = []
    mismatches: list[Mismatch] = []
    reached: list[Reach] = []
