"""What bisect finds, and what its searches ask of the candidate."""

from pathlib import Path

from maxparity.records.base import Record
from maxparity.records.evidence.edits import Mend, TextEdit
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.sites import Point
from maxparity.records.tape import ModuleToRecord
from maxparity.records.verdict import Frame, NotChecked, Source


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
    hypotheses: list[Hypothesis] = []
    weights_audited: int = 0
    weights: list[AuditRow] = []
    skipped: list[NotChecked] = []  # causes that raised when they were tried


class FaultToMend(Record):
    tap: str
    sites: list[str]
    seen_at: str  # the tap whose value shows whether it is mended
    limit: float


class RepairTask(Record):
    faults: list[FaultToMend]  # the first is searched, and the others are held to what mends it
    probe: str  # on which it is searched
    excess: float  # the first fault's error, in limits
    needs_a_cause: bool  # else it needs only a line

    @property
    def limits(self) -> dict[str, float]:
        return {fault.seen_at: fault.limit for fault in self.faults}


class Examination(Record):
    """What the candidate is to do, once the dump has been searched."""

    folder: Path  # through which the two sides hand over tensors
    repairs: list[RepairTask] = []
    numbers: list[float] = []  # that the reference's config states
    modules: list[ModuleToRecord] = []

    @property
    def targets(self) -> Path:
        """What the reference gives at the taps to mend."""
        return self.folder / "targets"

    @property
    def tapes(self) -> Path:
        return self.folder / "tapes"


class Start(Frame):
    """A line from which values are followed back."""

    distance: float = 0  # from the fault: 0 if it is likely to be the line, 2 if it may be


class Clues(Record):
    """What orders the edits that are tried."""

    starts: list[Start] = []
    are_proved: bool = False  # the starts made the wrong value, so no edit may go round them
    batch_code: float = 3  # the distance of any statement that runs for a batch
    wrong: list[float] = []  # numbers that the candidate computes with, and the reference does not
    right: list[float] = []  # the other way round
    causes: list[str] = []  # that the catalogue has found
    weights: list[str] = []  # that differ
    modules: list[str] = []  # the last names of the site, and of those weights' modules
    refused: list[TextEdit] = []  # by an earlier proof
    lacking: list[str] = []  # the verbs of steps that only the reference takes
    constants: list[float] = []  # that the reference's code holds
    stated: list[float] = []  # by its config
    settings: list[str] = []  # the names that its constructors of the site and its parent read


class EditTask(Record):
    taps: list[str]  # that have the fault, by depth
    point: Point  # whose value shows whether the first is mended
    layers: int  # that must run for that
    limit: float
    probe: str  # on which it is searched
    excess: float  # the fault's error, in limits
    clues: Clues


class EditSearch(Record):
    mends: list[Mend] = []  # the best first
    trials: int = 0
    seconds: float = 0
    is_exhausted: bool = False  # every edit was tried
    needs_earlier_requests: bool = False  # the fault does not show in a new model's first
    loose_end: Source | None = None  # near the fault: a `pass`, or a result that nothing reads
