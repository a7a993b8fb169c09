"""The one decision: from what the checks reached and found to the verdict and both gates."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from maxparity.records.coverage import NEED_A_COMPILE, WAIVED, Aspect, Reach
from maxparity.records.verdict import Gate, VerdictName

GRAVEST_FIRST: tuple[VerdictName, ...] = ("graph", "decode_state", "harness", "inconclusive")
_MOST_DETAILS = 3


@dataclass(frozen=True)
class Decision:
    verdict: VerdictName
    coverage: list[Reach]
    gates: dict[Gate, bool]


def decision(
    aspects: Sequence[Aspect],
    waived: Collection[Aspect],
    reached: Sequence[Reach],
    faults: Collection[VerdictName],
    is_whole: bool = True,
) -> Decision:
    """`faults` has the verdict that each failed check asks for. A part is never `parity`."""
    coverage = [
        _row(aspect, aspect in waived, [row for row in reached if row.aspect == aspect])
        for aspect in aspects
    ]
    is_clean = not faults and all(row.state != "failed" for row in reached)
    gaps = {row.aspect for row in coverage if row.state == "unreached"}
    is_parity = is_clean and is_whole and not gaps
    verdict: VerdictName = "parity" if is_parity else "inconclusive"
    return Decision(
        verdict=min(faults, key=GRAVEST_FIRST.index, default=verdict),
        coverage=coverage,
        gates={"check": is_parity, "check_graph": is_clean and gaps <= NEED_A_COMPILE},
    )


def _row(aspect: Aspect, is_waived: bool, rows: list[Reach]) -> Reach:
    """The worst that any check says holds, and silence is no pass. No waiver hides a fault."""
    if is_waived and all(row.state != "failed" for row in rows):
        return Reach(aspect=aspect, state="waived", detail=WAIVED)
    for state in ("failed", "unreached", "passed"):
        if details := list(dict.fromkeys(row.detail for row in rows if row.state == state)):
            return Reach(aspect=aspect, state=state, detail=" ".join(details[:_MOST_DETAILS]))
    return Reach(aspect=aspect, state="unreached", detail="No check has reached it.")
