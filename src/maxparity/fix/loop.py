"""Patches and checks again, until the graph passes or no patch helps. It touches no file."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from maxparity.errors import MaxparityError
from maxparity.records.verdict import Finding, Verdict
from maxparity.store.diffs import Files, apply_together

ROUNDS = 8  # one round applies every patch that is known, so few ports need a third


class Outcome(StrEnum):
    PASSED = auto()
    NO_PATCH = auto()
    NO_PROGRESS = auto()
    CHECK_FAILED = auto()  # the patched copy was refused, or crashed
    OUT_OF_ROUNDS = auto()


@dataclass(frozen=True)
class Checked:
    """One state of the port, and what a check found in it."""

    files: Files
    verdict: Verdict  # as it is shown
    patches: list[str | None]  # each finding's, with nothing hidden


@dataclass(frozen=True)
class Fix:
    outcome: Outcome
    files: Files  # with the patches of `applied`
    verdict: Verdict  # on those files
    applied: list[Finding]  # in the order in which they were patched
    error: str | None = None  # why the check failed
    is_written: bool = False  # the user's own files are now those

    @property
    def passes(self) -> bool:
        return self.verdict.gates["check_graph"]


def patch_until_passed(first: Checked, check: Callable[[Files], Checked], rounds: int) -> Fix:
    """Patches are kept only up to the last round that mended a fault.

    One that mends none may still lead on, as when a site has two faults.
    """
    kept = Fix(Outcome.PASSED, first.files, first.verdict, applied=[])
    now, seen, applied = first, [first.files], list[Finding]()
    while not now.verdict.gates["check_graph"]:
        files, taken = apply_together(now.files, filter(None, now.patches))
        if files in seen:
            is_in_vain = taken or now.files != kept.files
            return replace(kept, outcome=Outcome.NO_PROGRESS if is_in_vain else Outcome.NO_PATCH)
        if len(seen) > rounds:
            return replace(kept, outcome=Outcome.OUT_OF_ROUNDS)
        seen.append(files)
        pairs = zip(now.verdict.findings, now.patches, strict=True)
        applied = applied + [finding for finding, patch in pairs if patch in taken]
        try:
            now = check(files)
        except MaxparityError as error:
            return replace(kept, outcome=Outcome.CHECK_FAILED, error=str(error))
        if _is_better(now.verdict, kept.verdict):
            kept = replace(kept, files=files, verdict=now.verdict, applied=applied)
    return kept


def _is_better(after: Verdict, before: Verdict) -> bool:
    """New faults do not count against it, since one fault can hide another."""
    failed = [name for name, state in before.checked.items() if state == "failed"]
    is_judged = all(after.checked[name] != "skipped" for name in failed)
    return after.gates["check_graph"] or (is_judged and bool(_faults(before) - _faults(after)))


def _faults(verdict: Verdict) -> set[str]:
    """A faulty site is one fault whatever its cause. One of decoding is known by its cause."""
    return {
        fault
        for finding in verdict.findings
        for fault in (finding.sites if finding.sites and not finding.condition else [finding.cause])
    }
