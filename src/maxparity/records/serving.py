"""What serve_check measures and concludes."""

from typing import Literal

from maxparity.records.base import Record
from maxparity.records.verdict import Finding, VerdictName

RungName = Literal["teacher-forced", "incremental decode", "max serve"]


class Rung(Record):
    name: RungName
    state: Literal["passed", "failed", "not run"]
    detail: str


class Ladder(Record):
    rungs: list[Rung]
    verdict: VerdictName
    findings: list[Finding]
    notes: list[str]


class Exchange(Record):
    """What the server answered for one probe."""

    probe: str
    route: str
    error: str | None = None
    prompt_ids: list[int] = []
    token_ids: list[int] = []
    text: str | None = None  # None if a parser split it into reasoning or tool calls
    finish_reason: str | None = None
