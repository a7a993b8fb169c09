"""The one decision: from the table of rows to the verdict, the checks, coverage and the gates."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from maxparity.diagnose.rank import Conclusion, rank
from maxparity.records.coverage import NEED_A_COMPILE, Aspect, Awaited, Covered
from maxparity.records.evidence.coverage import Gap, Reach
from maxparity.records.remarks import Remark
from maxparity.records.verdict import CheckName, Gate, VerdictName

# A failure that asks for `inconclusive` puts the reference in doubt, and so every other failure.
GRAVEST_FIRST: tuple[VerdictName, ...] = (
    "reference_broken",
    "comparator_broken",
    "inconclusive",
    "graph",
    "decode_state",
    "harness",
)
_VERDICT_OF: dict[CheckName, VerdictName] = {
    "traced_graph": "graph",
    "compiled_graph": "graph",
    "decoding": "decode_state",
    "tokenizer": "harness",
    "server": "harness",
}
_AWAITED: dict[str, Awaited] = {
    Gap.AFTER_A_FAULT: "fix",
    Gap.REFERENCE_BROKEN: "fix",
    Gap.COMPARATOR_BROKEN: "fix",
    Gap.NO_GPUS: "compile",
    Gap.PART_NOT_COMPILED: "compile",
    Gap.TOLD_NOT_TO_COMPILE: "compile",
}


@dataclass(frozen=True)
class Scope:
    """What a pass must cover. It is known before anything is measured."""

    aspects: Sequence[Aspect]
    checks: dict[CheckName, Aspect]  # what is left unreached if that check says nothing
    waived: Collection[Aspect] = ()
    is_whole: bool = True  # a part of a model is never `parity`
    uncompiled: Remark | None = None  # why nothing is compiled


@dataclass(frozen=True)
class Standing:
    """Of a check or an aspect."""

    state: Covered
    reasons: list[Remark]

    @property
    def waits_for(self) -> Awaited | None:
        return _AWAITED.get(self.reasons[0].kind) if self.state == "unreached" else None


@dataclass(frozen=True)
class Decision:
    verdict: VerdictName
    checks: dict[CheckName, Standing]
    coverage: dict[Aspect, Standing]
    gates: dict[Gate, bool]
    failure: Reach | None  # the first row that asks for the verdict
    decisive: list[Conclusion]  # of that row's check
    others: list[Conclusion]


def decide(scope: Scope, reached: Sequence[Reach]) -> Decision:
    rows = [*reached, *_for_silence(scope, reached)]
    coverage = {
        aspect: _standing([row for row in rows if row.aspect == aspect], aspect in scope.waived)
        for aspect in scope.aspects
    }
    checks = {
        check: _standing([row for row in rows if row.check == check], aspect in scope.waived)
        for check, aspect in scope.checks.items()
    }
    gaps = {aspect for aspect, standing in coverage.items() if standing.state == "unreached"}
    is_clean = all(row.state != "failed" for row in rows)
    is_parity = is_clean and scope.is_whole and not gaps

    asked = [(name, row) for row in rows if (name := _asks_for(row))]
    verdict: VerdictName = "parity" if is_parity else "inconclusive"
    failure = None
    if asked:
        verdict, failure = min(asked, key=lambda pair: GRAVEST_FIRST.index(pair[0]))
    leading = [row for _, row in asked if failure and row.check == failure.check]
    decisive = _conclusions(leading, [])
    return Decision(
        verdict=verdict,
        checks=checks,
        coverage=coverage,
        gates={"check": is_parity, "check_graph": is_clean and gaps <= NEED_A_COMPILE},
        failure=failure,
        decisive=decisive,
        others=_conclusions([row for row in rows if row not in leading], decisive),
    )


def _asks_for(row: Reach) -> VerdictName | None:
    if row.state != "failed":
        return None
    return row.verdict or (_VERDICT_OF[row.check] if row.check else None)


def _for_silence(scope: Scope, rows: Sequence[Reach]) -> list[Reach]:
    """Silence is no pass: a check or an aspect that no row names is unreached."""
    has_fault = any(row.state == "failed" or _is_undecided(row) for row in rows)

    def unreached(aspect: Aspect, check: CheckName | None = None) -> Reach:
        why = (Gap.AFTER_A_FAULT if has_fault else Gap.NO_CHECK_RAN).of()
        if scope.uncompiled and aspect in NEED_A_COMPILE:
            why = scope.uncompiled
        return Reach(aspect=aspect, state="unreached", why=why, check=check)

    checked, covered = {row.check for row in rows}, {row.aspect for row in rows}
    return [
        *(unreached(aspect, c) for c, aspect in scope.checks.items() if c not in checked),
        *(unreached(aspect) for aspect in scope.aspects if aspect not in covered),
    ]


def _is_undecided(row: Reach) -> bool:
    return row.state == "unreached" and bool(row.check and row.aspect)


def _standing(rows: list[Reach], is_waived: bool) -> Standing:
    """The worst that any row says holds. No waiver hides a fault."""
    worst = min(map(_rank_of, rows))
    rows = [row for row in rows if _rank_of(row) == worst]
    if is_waived and rows[0].state != "failed":
        return Standing("waived", [Gap.WAIVED.of()])
    return Standing(rows[0].state, [row.why for row in rows])


def _rank_of(row: Reach) -> int:
    """Order the rows of one check or aspect, the worst first."""
    if row.state == "failed":
        return 0
    if row.state == "unreached" and row.aspect:
        return {None: 1, "compile": 2, "fix": 3}[_AWAITED.get(row.why.kind)]
    return 4 if row.state == "passed" else 5


def _conclusions(rows: list[Reach], earlier: list[Conclusion]) -> list[Conclusion]:
    """Rank each row by itself, as the traced and the compiled model have the same taps.

    A fault that two rows find is told once, by the first.
    """
    found: list[Conclusion] = []
    for row in rows:
        told = {place for conclusion in (*earlier, *found) for place in _places(conclusion)}
        found += [new for new in rank(row.hypotheses) if not _places(new) <= told]
    return found


def _places(conclusion: Conclusion) -> set[tuple[str, str]]:
    """A faulty tap is one fault, whatever cause each dump gives it."""
    cause = "" if conclusion.speaker.tap else conclusion.claim.cause
    return {(cause, site) for site in conclusion.sites or [""]}
