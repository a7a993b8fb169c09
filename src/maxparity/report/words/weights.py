"""The words for how a traced graph reads a site's weights."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from maxparity.diagnose.rank import Conclusion
from maxparity.records.evidence.operations import OnOneDevice
from maxparity.records.evidence.weights import (
    Cut,
    DeviceShares,
    Misread,
    NeverRead,
    Part,
    ScalesUnread,
    SplitCause,
    WrongSplit,
)
from maxparity.report.words.catalogue import reproduced
from maxparity.report.words.registry import Words, describe

MOST_NAMED = 6
_AXES = {1: ("values",), 2: ("rows", "columns"), 3: ("experts", "rows", "columns")}


@describe.register
def _wrong_split(claim: WrongSplit, conclusion: Conclusion, subject: str) -> Words:
    reads = _by_device((share.device, share.reads) for share in claim.shares)
    if claim.cause == SplitCause.WEIGHT_SPLIT:
        needs = _by_device((share.device, share.needs) for share in claim.shares)
        order = ", in another order than the op takes them" if needs == reads else ""
        detail = f"The devices read the wrong parts of a weight: {_told(reads, 'reads')}{order}."
        fix = f"Split the weights so that {_told(needs, 'gets')}."
    elif claim.cause == SplitCause.PARTIAL_SUM:
        detail = (
            "The module's weights are split among the devices, and nothing adds up their results, "
            f"so a token gets only its own device's part of the output: {_told(reads, 'reads')}."
        )
        fix = (
            "Give each device a whole copy of these weights. A split is right only where every "
            "device has the same tokens, and an allreduce follows."
        )
    else:
        weights, count = reads[claim.shares[0].device], len(claim.shares)
        detail = (
            f"Each of the {count} devices reads {weights}, and their results are then added up, "
            f"so what it gives counts {count} times."
        )
        fix = (
            "Let it enter the sum over devices once: add it after that sum or on one device only, "
            "or give each device its own share of the layer."
        )
    return _with_proof(detail, fix, claim, conclusion, subject)


@describe.register
def _scales_unread(claim: ScalesUnread, conclusion: Conclusion, subject: str) -> Words:
    detail = (
        f"{subject} binds {_some(claim.scales)}, and never reads them. It computes with the fp8 "
        "codes of their weights, unscaled."
    )
    fix = (
        "Multiply those weights by their scales, or pass both to a quantised matmul. A cast alone "
        "does not dequantise."
    )
    return _with_proof(detail, fix, claim, conclusion, subject)


def _with_proof(
    detail: str, fix: str, claim: Misread, conclusion: Conclusion, subject: str
) -> Words:
    alike = [h.claim for h in conclusion.members if isinstance(h.claim, Misread)]
    if claim.reproduction:
        left = max(own.reproduction.after for own in alike if own.reproduction)
        detail += f" {reproduced(claim.reproduction, left, subject)}"
    weights = list(dict.fromkeys(weight for own in alike for weight in own.weights))
    return Words(detail=detail, fix=fix, fields={"weights": weights})


@describe.register
def _device_shares(seen: DeviceShares, conclusion: Conclusion, subject: str) -> Words:
    """They tell nothing of a fault that one device has too."""
    if any(isinstance(other, OnOneDevice) and other.differs for other in conclusion.observations):
        return Words()
    reads = _by_device((share.device, share.reads) for share in seen.shares)
    return Words(evidence=[f"Here {device} reads {parts}." for device, parts in reads.items()])


@describe.register
def _never_read(seen: NeverRead, conclusion: Conclusion, subject: str) -> Words:
    return Words(detail=f"{subject} binds {_some(seen.weights)}, which no op of the site reads.")


def _by_device(shares: Iterable[tuple[str, Sequence[Part]]]) -> dict[str, str]:
    """Weights that are cut alike are named together."""
    names: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for device, parts in shares:
        for part in parts:
            cuts = " and ".join(_cut(cut, part.rank) for cut in part.cuts)
            names[device][cuts or "all"].append(part.weight)
    return {
        device: ", and ".join(f"{cut} of {_some(weights)}" for cut, weights in cuts.items())
        for device, cuts in names.items()
    }


def _told(parts: dict[str, str], verb: str) -> str:
    return "; ".join(f"{device} {verb} {own}" for device, own in parts.items())


def _cut(cut: Cut, rank: int) -> str:
    ranges = ", ".join(
        f"{first}-{last}" if last > first else str(first) for first, last in cut.ranges
    )
    more = cut.count - sum(last - first + 1 for first, last in cut.ranges)
    axis = _AXES[rank][cut.axis] if rank in _AXES else f"axis {rank + cut.axis} at"
    return f"{axis} {ranges}" + (f" and {more} more" if more else "")


def _some(names: Sequence[str]) -> str:
    *first, last = [
        *names[:MOST_NAMED],
        *([f"{len(names) - MOST_NAMED} more"] if names[MOST_NAMED:] else []),
    ]
    return f"{', '.join(first)} and {last}" if first else last
