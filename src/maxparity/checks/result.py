"""The result of a check, and the verdict that follows from all of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from maxparity.records.verdict import CheckName, Finding, State, VerdictName

CHECK_NAMES: tuple[CheckName, ...] = get_args(CheckName)
_GRAVEST_FIRST: tuple[VerdictName, ...] = ("graph", "decode_state", "harness")


@dataclass(frozen=True)
class Result:
    state: State
    reason: str = ""  # why it failed, or was skipped
    verdict: VerdictName = "inconclusive"  # that its failure gives
    findings: Sequence[Finding] = ()
    is_needed: bool = True  # False for a skip that does not stand in the way of parity
    is_unsure: bool = False  # it ran, and could not decide


PASSED = Result("passed")


def failed(verdict: VerdictName, reason: str, findings: Sequence[Finding]) -> Result:
    return Result("failed", reason, verdict, findings)


def skipped(reason: str, is_needed: bool = True) -> Result:
    return Result("skipped", reason, is_needed=is_needed)


def unsure(reason: str, findings: Sequence[Finding] = ()) -> Result:
    return Result("skipped", reason, findings=findings, is_unsure=True)


def fold(results: Mapping[CheckName, Result]) -> tuple[VerdictName, Result | None]:
    """Return the verdict, and the result that decides it. Only `parity` has none.

    `results` holds the checks of the model's task.
    """
    everything = [results[name] for name in CHECK_NAMES if name in results]
    if failures := [result for result in everything if result.state == "failed"]:
        gravest = min(failures, key=lambda result: _GRAVEST_FIRST.index(result.verdict))
        return gravest.verdict, gravest
    if results["compiled_graph"].state == "passed" == results.get("decoding", PASSED).state:
        everything = [result for result in everything if result.is_needed]
    if skips := [result for result in everything if result.state == "skipped"]:
        return "inconclusive", max(skips, key=lambda skip: (skip.is_needed, skip.is_unsure))
    return "parity", None
