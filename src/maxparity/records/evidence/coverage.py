"""The rows of the table from which a verdict is decided, and the evidence that is one remark."""

from enum import auto
from typing import Literal

from maxparity.records.base import Record
from maxparity.records.coverage import Aspect
from maxparity.records.evidence.hypothesis import Claim, Hypothesis, Observation
from maxparity.records.remarks import Remark, RemarkKind
from maxparity.records.verdict import CheckName, VerdictName


class Reach(Record):
    """How far something that ran has reached an aspect, or why a check did not run.

    Grouped by `aspect`, the rows give a verdict's coverage, and by `check` its checks.
    """

    aspect: Aspect | None  # None if it costs no coverage, as a check that does not apply
    state: Literal["passed", "failed", "unreached"]
    why: Remark
    check: CheckName | None = None  # None if it leaves the state of every check as it is
    hypotheses: list[Hypothesis] = []
    verdict: VerdictName | None = None  # that its failure asks for, if not its check's own


class Reported(Claim):
    """A fault that a direct test found. The kind of its remark also decides the advice."""

    what: Remark
    is_symptom: bool = False  # it says what differs, and not why
    weights: list[str] = []

    @property
    def explains(self) -> bool:
        return not self.is_symptom


class Noted(Observation):
    """A remark, as a line of a finding's evidence."""

    remark: Remark


class Gap(RemarkKind):
    """Why any aspect or check may be left out."""

    AFTER_A_FAULT = auto()
    WAIVED = auto()
    QUOTED = auto()  # text: the message of an error
    NO_CHECK_RAN = auto()
    NO_CHECK_EXISTS = auto()
    NO_GPUS = auto()
    PART_NOT_COMPILED = auto()
    TOLD_NOT_TO_COMPILE = auto()
    PYTORCH_NOT_TRACED = auto()
    PYTORCH_NOT_SERVED = auto()
    ONLY_THROUGH_THE_SERVER = auto()
    REFERENCE_BROKEN = auto()
    COMPARATOR_BROKEN = auto()
