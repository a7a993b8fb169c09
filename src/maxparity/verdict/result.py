"""The result of a check."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from maxparity.records.coverage import Aspect
from maxparity.records.verdict import CheckName, Finding, State, VerdictName

CHECK_NAMES: tuple[CheckName, ...] = get_args(CheckName)


@dataclass(frozen=True)
class Result:
    state: State
    reason: str = ""  # why it failed, or was skipped
    verdict: VerdictName = "inconclusive"  # that its failure gives
    findings: Sequence[Finding] = ()
    is_needed: bool = True  # False for a skip that leaves no aspect unreached
    is_unsure: bool = False  # it ran, and could not decide
    aspect: Aspect | None = None  # that it speaks of, if not its check's usual one


PASSED = Result("passed")


def failed(
    verdict: VerdictName, reason: str, findings: Sequence[Finding], aspect: Aspect | None = None
) -> Result:
    return Result("failed", reason, verdict, findings, aspect=aspect)


def skipped(reason: str, is_needed: bool = True) -> Result:
    return Result("skipped", reason, is_needed=is_needed)


def unsure(reason: str, findings: Sequence[Finding] = ()) -> Result:
    return Result("skipped", reason, findings=findings, is_unsure=True)
