"""What the stages up to compare conclude."""

from typing import Literal

from maxparity.records.base import ModuleApi, Record
from maxparity.records.config_values import SettingPair
from maxparity.records.coverage import Aspect
from maxparity.records.diagnosis import Divergence
from maxparity.records.evidence.coverage import Reach
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.kernels import Kernel
from maxparity.records.probes import Tables
from maxparity.records.taps import Role, Tap
from maxparity.records.verdict import Figure


class Preflight(Record):
    module_api: ModuleApi
    architecture: str
    choice: int = 0  # which of the plan's choices the architecture accepts
    refusal: str = ""  # why it does not accept the first
    untraced: str | None = None  # why the graph cannot be traced, through no fault of the port
    aspects: list[Aspect] = []  # beyond text, which the checkpoint and the port both have
    kernels: list[Kernel] = []  # the special ones


class Length(Record):
    """A length at which the model changes its ways."""

    key: str  # of its config
    tokens: int


class Health(Record):
    """The state of the reference. Any problem makes it broken."""

    problems: list[str]
    notes: list[str]
    stop_ids: list[int] = []
    declared_stop_ids: list[int] = []  # also those that only the tokenizer or config.json names
    declares_penalty: bool = False  # its generation config has a repetition penalty
    loads: bool = True  # transformers has the model, so there is something to replay
    lengths: list[Length] = []
    has_experts: bool = False
    equal_weights: list[list[str]] = []  # groups of tensors that hold the same values, untied
    template_gaps: list[str] = []  # what the chat template takes, and no probe could give it
    tables: Tables = Tables()


class Check(Record):
    name: str
    passed: bool
    detail: str


class Validation(Record):
    checks: list[Check]
    suspect_sites: list[str]  # where stock MAX differs from the control's reference
    control: str = ""  # its name

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


FAULTY = ("fault", "non_finite")  # states of a `Local`


class Local(Record):
    """One tap's local error, at the token where it is highest against the limit."""

    tap: str
    site: str
    glue: bool  # the error arose between modules
    state: Literal["ok", "fault", "non_finite", "hidden", "equivalent", "unjudged"]
    error: float = 0
    floor: float = 0
    limit: float = 0
    probe: str = ""
    position: int = 0
    bad_tokens: int = 0
    tokens: int = 0
    widest: float = 0  # the highest limit: a fault of this size on one token is seen
    visible: float = 0  # the median limit: a fault of this size on most tokens is seen
    figure: Figure | None = None
    is_apart: bool = False  # the devices first hold different values here
    is_declared: bool = False  # it was judged on the evaluation as declared, not the exact one
    is_projected: bool = False  # the fault lies in rows that the dump has only as projections
    too_noisy: bool = False  # some error is within its limit, and too large to call agreement

    @property
    def role(self) -> Role:
        return Tap.parse(self.tap).role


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


class Routing(Record):
    site: str
    tokens: int
    flips: int  # tokens whose set of experts is not the reference's
    unused_experts: list[int]


class Generation(Record):
    """The candidate's own greedy continuation of a probe."""

    probe: str
    ids: list[int]
    pieces: list[str] = []


class AgainstBaseline(Record):
    """The candidate against a reference that cannot be replayed."""

    taps: list[Accumulated]
    suspects: list[str]  # the first site that differs
    problems: list[str] = []

    @property
    def agrees(self) -> bool:
        return not self.suspects and not self.problems


class Concern(Record):
    """Points of a traced graph whose ops limit what the evaluation can show."""

    what: str  # an op's kind, or how values are rounded
    taps: list[str]
    sites: list[str]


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
    inputs_at_fault: bool = False  # the faults follow from earlier requests or from other ids
    routing: list[Routing] = []
    unrouted: list[str] = []  # modules that route, and whose choice of experts has no tap
    divergences: list[Divergence] = []
    generations: list[Generation] = []
    padding: int = 0  # the candidate's logits beyond the vocabulary, which are not compared
    padding_wins: bool = False  # one of them is the highest, where the reference takes a token
    unknown_ops: list[Concern] = []  # the evaluator cannot compute them
    read_ops: list[Concern] = []  # it computes them from a reading of their source alone
    faulty_kernels: list[Concern] = []  # it reproduces a known fault of MAX's kernel
    rounding: list[Concern] = []  # so these points were judged as declared only
    overruled: list[str] = []  # traced faults that this compiled dump would show, and does not
    parted: list[str] = []  # taps at fault in this compiled dump, and right in the traced graph
    noisy_sites: list[str] = []  # their noise is too large to tell agreement from a fault
    wrong_weights: list[Hypothesis] = []  # faults in weights that no probe uses
    exercised: list[str] = []  # embeddings and mixtures of which every part was seen to be right
    settings: list[SettingPair] = []
    reached: list[Reach] = []

    @property
    def is_at_fault(self) -> bool:
        return bool(self.faults) and not self.inputs_at_fault

    @property
    def agrees(self) -> bool:
        doubts = self.faults or self.noisy_sites or self.wrong_weights
        return not doubts and self.covered and self.logits_within_noise

    @property
    def doubted(self) -> list[str]:
        """Name the taps whose fault may be the evaluator's own."""
        read = {tap for concern in self.read_ops for tap in concern.taps}
        return [fault.tap for fault in self.faults if fault.tap in read]


class Adapted(Record):
    """How the weight adapter fares on the names of all the layers, in a part of a model."""

    hypotheses: list[Hypothesis] = []
    reached: list[Reach] = []


class MaxCheck(Record):
    """A run of the port under one of MAX's own checks."""

    name: str
    fired: bool
    message: str
    op: str | None = None
    python_line: str | None = None
