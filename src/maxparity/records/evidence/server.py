"""Evidence about the tokenizer, the sampler and the server."""

from enum import auto
from typing import cast, get_args

from maxparity.records.evidence.serving import ServingFault
from maxparity.records.remarks import Remark, RemarkKind
from maxparity.records.serving import Mode
from maxparity.records.verdict import VerdictName


class Answer(RemarkKind):
    """How one answer differs from its probe. Each has the values `route` and `probe`."""

    REQUEST_FAILS = auto()
    OTHER_PROMPT_IDS = auto()
    OTHER_TOKEN = auto()
    UNLIKELY_TOKEN = auto()  # which is not among the reference's stored choices
    MISSES_THE_STOP = auto()
    OTHER_ENDING = auto()
    OTHER_FINISH_REASON = auto()
    OTHER_TEXT = auto()
    OTHER_LOGPROB = auto()
    LOGPROBS_MISSING = auto()
    ECHO_MISCOUNTS = auto()
    ECHO_DIFFERS = auto()


class Server(RemarkKind):
    ANSWERS_AGREE = auto()
    ANSWERS_AGREE_BUT_FOR_TIES = auto()
    TOKEN_NEAR_TIE = auto()
    EXPERT_NEAR_TIE = auto()
    OTHER_STOP_SET = auto()
    SHORTEST_REQUEST = auto()
    LOGPROBS_REFUSED = auto()
    LOGPROBS_NOT_OFFERED = auto()
    LOGPROBS_WITHHELD = auto()
    NEEDS_OVERLAP = auto()
    ECHO_AGREES = auto()
    ECHO_SHIFTED = auto()
    ECHO_NOT_SERVED = auto()
    ECHO_UNDER_OVERLAP = auto()
    JUDGED_BY_ANSWERS = auto()


class Sampling(RemarkKind):
    SAMPLES_AGREE = auto()
    DRAWS_OUTSIDE = auto()
    DRAWS_SKEWED = auto()
    DRAWS_MISFIT = auto()
    SEED_NOT_REPEATED = auto()
    PENALTY_DIFFERS = auto()
    PENALTY_UNSEEN = auto()
    PENALTIES_IGNORED = auto()
    MIN_P_IGNORED = auto()
    SAMPLED_REQUEST_FAILS = auto()
    IDS_REFUSED = auto()
    DEFAULTS_NOT_FOLLOWED = auto()
    SETTINGS_ARRIVE = auto()
    SETTINGS_CHANGED = auto()
    DEFAULTS_CHANGED = auto()
    SETTING_CHANGED = auto()
    SETTINGS_NOT_APPLIED = auto()


class Mismatch(ServingFault):
    """One way in which the answers differ from the reference."""

    probe: str = ""  # empty if no request shows it
    step: int | None = None
    shortest: Remark | None = None  # the shortest request that shows it
    prompt_tokens: int | None = None  # in that request

    @property
    def mode(self) -> Mode:
        return cast(Mode, self.topic) if self.topic in get_args(Mode) else "alone"

    @property
    def verdict(self) -> VerdictName:
        return "harness" if self.repeats else "inconclusive"

    @property
    def is_in_tokenizer(self) -> bool:
        """No option of the scheduler changes how text becomes ids and back."""
        return self.cause in ("prompt_tokens", "text_recovery", "stop_tokens")
