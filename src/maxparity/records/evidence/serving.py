"""What the checks of decoding, embeddings, the tokenizer and the server all return."""

from collections.abc import Callable, Mapping
from enum import auto
from typing import Any, Literal, Self, TypeVar, get_args

from maxparity.records.base import Record
from maxparity.records.coverage import Aspect
from maxparity.records.evidence.hypothesis import Claim, Hypothesis
from maxparity.records.remarks import Remark, RemarkKind
from maxparity.records.serving import Condition, Mode
from maxparity.records.verdict import VerdictName

Penalty = Literal["repetition_penalty", "presence_penalty", "frequency_penalty"]
_OfDecoder = Literal[Condition, "decoding", "declared_decode", "long_context"]
_OfEncoder = Literal["pooling", "mixed_batch", "longest_text", "token_ids"]
_OfTokenizer = Literal["tokenizer", "chats", "sampling_settings"]
# An encoder's server has only the mode "alone".
_OfServer = Literal[Mode, Penalty, "penalties", "min_p", "withheld_logprobs", "prompt_logprobs"]
Topic = Literal[_OfDecoder, _OfEncoder, _OfTokenizer, _OfServer]
TOPICS_OF: dict[Aspect, tuple[Topic, ...]] = {
    "decoding": (
        *("previous_request", "teacher_forced", "incremental_decode", "chunked_prefill"),
        *("prefix_cache", "long_decode", "decoding", "declared_decode", "pooling"),
    ),
    "batches": ("ragged_prefill", "ragged_decode", "large_batch", "mixed_batch"),
    "long_context": ("context_limit", "long_context", "longest_text"),
    "tokenizer": (*get_args(_OfTokenizer), "token_ids"),
    "server": get_args(_OfServer),
}
ASPECT_OF = {topic: aspect for aspect, topics in TOPICS_OF.items() for topic in topics}
# `undecided` ran and cannot tell. `unreached` did not run, and a fault could hide there.
SubcheckState = Literal["passed", "failed", "undecided", "unreached", "not_applicable"]


class Serving(RemarkKind):
    """What any of these checks may say."""

    ONE_AT_A_TIME = auto()
    UNKNOWN_OPS = auto()
    COMPILE_INSTEAD = auto()
    NEAR_TIES_UNDECIDED = auto()
    WIDENED = auto()
    SEVERAL_SEEN = auto()
    # Why a row of coverage has its state
    AGREES_ON_PROBES = auto()
    CONDITIONS_PASSED = auto()
    CONDITION_FAILED = auto()
    DIFFERS_ON_A_PROMPT = auto()
    PART_UNREACHED = auto()
    NOT_REPEATED = auto()


class Control(RemarkKind):
    """How the stock control fared with a fault of the candidate's."""

    CONTROL_PASSES = auto()
    CONTROL_FAILS = auto()
    CONTROL_FAILS_TRACED = auto()  # which the evaluator may be to blame for
    CONTROL_NOT_TRIED = auto()
    NO_CONTROL_NEEDED = auto()

    @classmethod
    def outcome(cls, fails: bool) -> Remark:
        return (cls.CONTROL_FAILS if fails else cls.CONTROL_PASSES).of()


class Subcheck(Record):
    topic: Topic
    state: SubcheckState
    remark: Remark


class OptionTried(Record):
    flag: str  # of `max serve`
    cures: bool


class ServingFault(Claim):
    """What a subcheck saw, and what was tried after that."""

    topic: Topic
    seen: Remark
    repeats: bool = True
    sites: list[str] = []  # the first to go wrong
    options: list[OptionTried] = []
    control: Remark | None = None

    @property
    def explains(self) -> bool:
        return self.repeats

    @property
    def verdict(self) -> VerdictName:
        return "harness"

    @property
    def is_non_finite(self) -> bool:
        return False

    @property
    def cure(self) -> str | None:
        return next((option.flag for option in self.options if option.cures), None)


F = TypeVar("F", bound=ServingFault)


class ServingResult(Record):
    """The results of several checks add up."""

    subchecks: list[Subcheck] = []
    hypotheses: list[Hypothesis] = []  # each claims a `ServingFault`
    notes: list[Remark] = []

    @classmethod
    def of(cls, topic: Topic, state: SubcheckState, remark: Remark) -> Self:
        return cls(subchecks=[Subcheck(topic=topic, state=state, remark=remark)])

    @classmethod
    def failed(cls, fault: ServingFault, **evidence: Any) -> Self:
        """`evidence` gives further fields of the fault's hypothesis."""
        return cls(
            subchecks=[Subcheck(topic=fault.topic, state="failed", remark=fault.seen)],
            hypotheses=[Hypothesis(claim=fault, sites=fault.sites, **evidence)],
        )

    def __add__(self, other: "ServingResult") -> "ServingResult":
        return ServingResult(
            subchecks=self.subchecks + other.subchecks,
            hypotheses=self.hypotheses + other.hypotheses,
            notes=self.notes + other.notes,
        )

    @property
    def verdict(self) -> VerdictName:
        """The gravest that a fault asks for, whatever was left unreached."""
        asked = (fault.verdict for fault in self.faults)
        return min(asked, key=get_args(VerdictName).index, default="parity")

    @property
    def faults(self) -> list[ServingFault]:
        return self.faults_of(ServingFault)

    def faults_of(self, kind: type[F]) -> list[F]:
        return [h.claim for h in self.hypotheses if isinstance(h.claim, kind)]

    def passed(self, *topics: Topic) -> bool:
        return any(own.topic in topics and own.state == "passed" for own in self.subchecks)

    def amended(self, kind: type[F], changes: Callable[[F], Mapping[str, object]]) -> Self:
        """Add to each fault of that kind what has been learnt of it since."""

        def amend(hypothesis: Hypothesis) -> Hypothesis:
            if not isinstance(hypothesis.claim, kind):
                return hypothesis
            fault = hypothesis.claim.model_copy(update=changes(hypothesis.claim))
            return hypothesis.model_copy(update={"claim": fault, "sites": fault.sites})

        return self.model_copy(update={"hypotheses": list(map(amend, self.hypotheses))})

    def under(self, topic: Topic) -> Self:
        """Give every subcheck that topic."""
        subchecks = [own.model_copy(update={"topic": topic}) for own in self.subchecks]
        return self.model_copy(update={"subchecks": subchecks})

    def as_stock(self) -> Self:
        """With no control run, nobody is named as the owner."""
        return self.amended(ServingFault, lambda _: {"control": Control.NO_CONTROL_NEEDED.of()})
