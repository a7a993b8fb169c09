"""What bisect concludes."""

from maxparity.records.base import Record
from maxparity.records.config_values import SettingPair
from maxparity.records.verdict import Finding, NotChecked


class AuditRow(Record):
    """A weight that the candidate bound otherwise than the checkpoint holds it."""

    weight: str
    difference: str
    unused: bool  # the checkpoint's tensor is bound nowhere as it is
    at_fault: bool  # its sublayer fails; if not, this is only another layout


class LogitPair(Record):
    token: str
    candidate: float
    reference: float


class Divergence(Record):
    """One probe's logits at the step where greedy text first differs."""

    probe: str
    step: int | None  # None if the text never differs; the logits are then the first step's
    context: str
    candidate_token: str
    reference_token: str
    top: list[LogitPair]  # the reference's best tokens
    candidate_top: list[LogitPair] = []
    most_different: list[LogitPair]


class Diagnosis(Record):
    findings: list[Finding]
    weights_audited: int = 0
    weights: list[AuditRow] = []
    settings: list[SettingPair] = []
    skipped: list[NotChecked] = []  # causes that raised when they were tried
