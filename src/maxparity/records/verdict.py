"""The contents of verdict.json."""

from typing import Literal

from pydantic import ConfigDict, Field

from maxparity.records.base import Record
from maxparity.records.coverage import CoverageRow


class ComputationStep(Record):
    action: str  # such as "multiplies by 0.125"
    file: str = ""
    line: int = 0
    differs: bool = False


class Computation(Record):
    before: list[ComputationStep]  # these do not follow from the parting
    parting: list[ComputationStep]  # from the last values that the sides share to the next
    after: list[ComputationStep]


class Computations(Record):
    candidate: Computation
    reference: Computation


VerdictName = Literal[
    "parity",
    "graph",
    "decode_state",
    "harness",
    "reference_broken",
    "comparator_broken",
    "inconclusive",
]
Status = Literal["confirmed", "suspected", "unexplained"]

CheckName = Literal["traced_graph", "compiled_graph", "decoding", "tokenizer", "server"]
State = Literal["passed", "failed", "skipped"]
SubcheckResult = Literal["passed", "failed", "undecided", "not run"]
Gate = Literal["check", "check_graph"]


class Fitted(Record):
    name: str
    candidate: float | None  # None where that side has no such thing
    reference: float | None


class Figure(Record):
    """A relative error that `maxparity verify` recomputes from a slice in the audit bundle."""

    name: str
    value: float
    slice: str


class Frame(Record):
    file: str  # from its package's folder on
    line: int

    @property
    def is_public(self) -> bool:
        return self.file.startswith(("max/", "transformers/"))


class Source(Frame):
    """The line that matters most to the port's author, and every frame around it."""

    text: str = ""
    stack: list[Frame] = []  # innermost first


class Formula(Frame):
    """A function of the reference's, as it ran. `line` is the one in it that a finding concerns."""

    function: str
    code: str  # without comments and docstrings
    values: dict[str, str] = {}  # of the arguments, attributes and config keys that it reads

    @property
    def text(self) -> str:
        return "\n".join([self.code, *(f"# {name} = {own}" for name, own in self.values.items())])


class Finding(Record):
    sites: list[str]
    cause: str
    status: Status
    detail: str
    fix: str
    source: Source | None = None  # the line to edit
    used_at: Source | None = None  # the line of the op at which it shows
    patch: str | None = None  # a unified diff, from the port's folder on, that has been proved
    reference_source: Source | None = None
    formulas: list[Formula] = []  # the reference's own code for what differs, the innermost first
    computations: Computations | None = None  # if both sides were recorded
    evidence: list[str] = []
    weights: list[str] = []  # the reference's names for those that the cause concerns
    fitted: list[Fitted] = []
    rivals: list[str] = []  # other causes that explain the tensors as well
    figures: list[Figure] = []
    owner: Literal["port", "max"] | None = None  # None unless the stock control settles it
    condition: str | None = None  # under which decoding or serving fails
    step: int | None = None  # the first bad one
    option: str | None = None  # of `max serve`, that makes the failure go away
    shortest_prompt: int | None = None  # in tokens

    @property
    def used_elsewhere(self) -> Source | None:
        """Return `used_at`, unless that is the line to edit."""
        used, source = self.used_at, self.source
        is_same = used and source and (used.file, used.line) == (source.file, source.line)
        return None if is_same else used


class SubcheckRow(Record):
    """One condition of decoding or serving."""

    name: str
    state: SubcheckResult
    detail: str


class NotChecked(Record):
    check: str
    reason: str


class PortFiles(Record):
    """The port's files as the run copied them."""

    name: str
    digest: str
    files: dict[str, str] = {}  # from the port's parent folder on -> SHA-256
    commit: str | None = None  # of the git repository that holds it
    is_modified: bool = False  # some file is not as that commit has it

    def __str__(self) -> str:
        commit = f" at commit {self.commit[:12]}" if self.commit else ""
        changes = " with uncommitted changes" if self.is_modified else ""
        return f"{self.name}{commit}{changes}, digest {self.digest[:12]}"


class Provenance(Record):
    """What a verdict was reached on, for whoever reads it later."""

    maxparity: str  # its version
    model: str
    revision: str | None  # the Hub's commit
    port: PortFiles | None


class Verdict(Record):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    version: int = Field(default=1, alias="schema")
    verdict: VerdictName
    summary: str
    checked: dict[CheckName, State] = {}
    coverage: list[CoverageRow] = []
    subchecks: list[SubcheckRow] = []
    gates: dict[Gate, bool] = {}  # whether each passes
    findings: list[Finding] = []
    not_checked: list[NotChecked] = []
    notes: list[str] = []
    reproduce: str | None = None  # a shell command
    provenance: Provenance | None = None

    @property
    def blocking(self) -> list[CoverageRow]:
        """With no check failed, the gaps that neither a fix nor a compile would close."""
        if "failed" in self.checked.values():
            return []
        return [row for row in self.coverage if row.state == "unreached" and not row.waits_for]

    @property
    def has_right_graph(self) -> bool:
        """Say whether the traced graph has passed, and nothing but a compile can be missing."""
        is_traced = self.checked.get("traced_graph") == "passed"
        return is_traced and self.gates["check_graph"] and not self.blocking
