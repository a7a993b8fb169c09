"""Names the smallest site that accounts for each fault."""

from collections import defaultdict

from torch import Tensor

from maxparity.compare.floor import LOCAL_RULES
from maxparity.compare.inner import inner_points
from maxparity.compare.local import judge
from maxparity.compare.sides import Sides
from maxparity.records.naming import family, name_sites
from maxparity.records.results import Comparison, Diagnosis, Local
from maxparity.records.verdict import Finding
from maxparity.reference.replay import Replay


def narrow(faults: list[Local], sides: Sides, replay: Replay) -> list[Local]:
    """Move a fault to a child of its sublayer, if that child alone fails a finer replay.

    When several points inside fail, some may only be another layout, so the sublayer stands.
    """
    widths: dict[str, int] = {}

    def note_width(tap: str, rows: Tensor) -> None:
        widths[tap] = rows.shape[1]

    runner = replay.runner
    runner.run(replay.probes[0].ids, replay.arithmetic, runner.structure.modules, note_width)
    inside = {f.tap: inner_points(f.site, sides, widths) for f in faults if _is_sublayer(f, sides)}
    finer = [point for points in inside.values() for point in points]
    if not finer:
        return faults
    points = [*sides.alignment.points, *finer]
    judged = judge(points, replay(points), LOCAL_RULES[replay.arithmetic])
    failing = {j.local.tap: j.local for j in judged if j.local.state in ("fault", "non_finite")}
    narrowed = []
    for fault in faults:
        taps = [fault.tap, *(point.tap for point in inside.get(fault.tap, []))]
        sites = {failing[tap].site for tap in taps if tap in failing}
        narrowed.append(
            fault.model_copy(update={"site": sites.pop()}) if len(sites) == 1 else fault
        )
    return narrowed


def _is_sublayer(fault: Local, sides: Sides) -> bool:
    return not fault.glue and sides.reference.sites[fault.site].level != "block"


def locate(comparison: Comparison, sides: Sides, replay: Replay) -> Diagnosis:
    groups: dict[tuple[str, str], list[Local]] = defaultdict(list)
    for fault in narrow(comparison.faults, sides, replay):
        groups[family(fault.site), fault.state].append(fault)
    return Diagnosis(findings=[unexplained(faults) for faults in groups.values()])


def unexplained(faults: list[Local]) -> Finding:
    sites = list(dict.fromkeys(fault.site for fault in faults))
    worst = max(faults, key=lambda fault: fault.error / fault.limit)
    where = f"position {worst.position} of probe {worst.probe}"
    if worst.state == "non_finite":
        return Finding(
            sites=sites,
            cause="non_finite",
            status="unexplained",
            detail=f"The first value that is not finite appears at {worst.tap}, at {where}.",
            fix=(
                f"Look in {name_sites(sites)} for a non-finite weight, an overflow "
                "or a division by zero."
            ),
        )
    size = f"by {worst.error:.2g}" if worst.error < float("inf") else "wholly (one side is zero)"
    subject = "the arithmetic between the modules of" if worst.glue else "the weights and code of"
    return Finding(
        sites=sites,
        cause="unknown",
        status="unexplained",
        detail=(
            f"Given the candidate's own input, the reference differs from it {size} at {worst.tap} "
            f"({where}), where noise allows {worst.limit:.1e}. "
            f"{worst.bad_tokens} of {worst.tokens} tokens fail there."
        ),
        fix=f"Compare {subject} {name_sites(sites)} with the reference's.",
    )
