"""What the stages up to compare conclude."""

from typing import Literal

from maxparity.records.base import ModuleApi, Record


class Preflight(Record):
    module_api: ModuleApi
    architecture: str
    outside_sources: list[str] = []  # files that the port imports from outside its snapshot


class Health(Record):
    """The state of the reference. Any problem makes it broken."""

    problems: list[str]
    notes: list[str]
    loss: float | None = None  # nats a token on plain English


class Check(Record):
    name: str
    passed: bool
    detail: str


class Validation(Record):
    checks: list[Check]
    suspect_sites: list[str]  # where stock MAX differs from the control's reference

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


class Local(Record):
    """One tap's local error, at the token where it is highest against the limit."""

    tap: str
    site: str
    glue: bool  # the error arose between modules
    state: Literal["ok", "fault", "non_finite", "hidden", "equivalent"]
    error: float = 0
    floor: float = 0
    limit: float = 0
    probe: str = ""
    position: int = 0
    bad_tokens: int = 0
    tokens: int = 0
    widest: float = 0  # the highest limit: a fault of this size on one token is seen
    visible: float = 0  # the median limit: a fault of this size on most tokens is seen


class Accumulated(Record):
    """One tap against the free-running reference, over all probes: the familiar table."""

    tap: str
    cosine: float
    lowest_token_cosine: float
    lowest_dimension_cosine: float
    norm_ratio: float
    mean_difference: float
    max_difference: float
    probe: str
    position: int
    dimension: int
    reference_value: float
    candidate_value: float
    error: float
    limit: float
    within_noise: bool


class Logits(Record):
    highest_kl: float
    lowest_top10_overlap: float
    argmax_differences: int
    tokens: int


class Comparison(Record):
    faults: list[Local]
    hidden_sites: list[str]  # downstream of a non-finite value in every probe
    equivalent_sites: list[str]  # differ, and the next module undoes the difference
    sublayers: int
    unmatched: list[str]
    covered: bool  # enough was matched to conclude parity
    same_token_ids: bool | None  # None if the embedding's input was not tapped
    unrepeatable_taps: list[str]
    logits: Logits | None
    logits_within_noise: bool
    longest_position: int
