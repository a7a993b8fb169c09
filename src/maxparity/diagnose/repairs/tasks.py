"""Chooses the conclusions whose line is in doubt."""

from collections.abc import Iterator, Sequence

from maxparity.diagnose import budget
from maxparity.diagnose.faulty_run import FaultyRun
from maxparity.diagnose.prove import WELL_ABOVE
from maxparity.diagnose.rank import Conclusion
from maxparity.diagnose.targets import CLEAR, clearest_probe, limit_of, seen_at, severity
from maxparity.records.diagnosis import FaultToMend, RepairTask
from maxparity.records.evidence.catalogue import KnownMistake
from maxparity.records.evidence.hypothesis import Basis


def tasks_for(conclusions: Sequence[Conclusion], run: FaultyRun) -> list[RepairTask]:
    doubtful = (found for found in conclusions if not _has_its_line(found))
    return [task for found in doubtful for task in _task(found, run)][: budget.REPAIR_TASKS]


def _has_its_line(conclusion: Conclusion) -> bool:
    """No change to an op mends a weight."""
    is_of_weights = isinstance(conclusion.claim, KnownMistake) and bool(conclusion.claim.weights)
    return is_of_weights or any(line.basis < Basis.MENDS for line in conclusion.lines)


def _task(conclusion: Conclusion, run: FaultyRun) -> Iterator[RepairTask]:
    sites = {m.tap: m.sites for m in conclusion.members if m.tap in run.exact_faults}
    faults = [run.exact_faults[tap] for tap in sites]
    # Replay cannot replace a block's residual, so its later sums inherit the first one's error.
    first = {fault.site: fault for fault in reversed(faults)}
    clear = min(CLEAR, max(map(severity, first.values()), default=0))
    if clear <= WELL_ABOVE:
        return
    searched = next(f for f in faults if f is first[f.site] and severity(f) >= clear)
    others = [] if conclusion.claim.explains else [f for f in faults if f is not searched]
    yield RepairTask(
        faults=[
            FaultToMend(
                tap=fault.tap,
                sites=sites[fault.tap],
                seen_at=seen_at(first[fault.site]),
                limit=limit_of(first[fault.site], run.tokens),
            )
            for fault in (searched, *others)
        ],
        probe=clearest_probe(searched, run.tokens),
        excess=clear,
        needs_a_cause=conclusion.claim.cause in ("unknown", "routing"),
    )
