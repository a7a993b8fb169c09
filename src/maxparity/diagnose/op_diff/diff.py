"""Finds where a module diverges on one probe, and holds that to all the others."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice, product

from maxparity.diagnose import budget
from maxparity.diagnose.op_diff.divergent_spans import DivergentSpan, divergent_spans
from maxparity.diagnose.op_diff.layouts import Counterpart
from maxparity.diagnose.op_diff.pair import Criterion, Pair
from maxparity.diagnose.op_diff.search import Agreement, search
from maxparity.diagnose.prove import WELL_ABOVE
from maxparity.records.evidence.hypothesis import Doubt, Reason

LEAST_TOKENS = 8  # in the probe that is searched, since fewer match by chance


@dataclass(frozen=True)
class Link:
    """An agreement, by places alone, which are the same on every probe and in every layer."""

    cut: dict[str, str]  # the reference's place -> the candidate's
    end: tuple[str, str] | None  # the same for a criterion inside the module


@dataclass(frozen=True)
class Diff:
    """Where the two sides of a module diverge."""

    links: list[Link]
    spans: list[DivergentSpan]


@dataclass(frozen=True)
class HeldDiff:
    """A diff, held to all probes of one module."""

    diff: Diff
    excess: float = math.inf  # the highest error without the candidate's values, in limits
    doubt: Doubt | None = None
    failing_probe: str | None = None


def find_diff(pair: Pair) -> Diff | None:
    if (found := search(pair)) is None:
        return None
    described = divergent_spans(pair, found)
    agreements = {id(agreement): agreement for agreement in (found, *(a for a, _ in described))}
    return Diff([_link(pair, a) for a in agreements.values()], [s for _, s in described])


def clearest_probe(open_pair: Callable[[str], Pair], probes: Sequence[str]) -> Pair | None:
    """Take the shortest that shows the fault well. `probes` has the shortest first."""
    shown = None
    for pair in map(open_pair, probes):
        excess = pair.excess({})
        if excess > 10 * WELL_ABOVE and pair.tokens >= LEAST_TOKENS:
            return pair
        shown = pair if excess > WELL_ABOVE else shown
    return shown


def hold(diff: Diff, open_pair: Callable[[str], Pair], probes: Sequence[str]) -> HeldDiff:
    def failing(reason: Reason, probe: str) -> HeldDiff:
        return HeldDiff(diff, doubt=Doubt(reason=reason, about=(probe,)), failing_probe=probe)

    highest, inputs = 0.0, {place for span in diff.spans for place in span.inputs}
    for probe in probes:
        pair = open_pair(probe)
        if not all(map(pair.is_matched, inputs & pair.reference.places.keys())):
            return failing(Reason.DIFFERS_BEFORE, probe)
        if (excess := pair.excess({})) > 1 and not all(_holds(pair, k) for k in diff.links):
            return failing(Reason.INSUFFICIENT, probe)
        highest = max(highest, excess)
    return HeldDiff(diff, highest)


def _link(pair: Pair, agreement: Agreement) -> Link:
    cut = {place: pair.place_of(counterpart) for place, counterpart in agreement.cut.items()}
    place, end = agreement.criterion.place, agreement.end
    return Link(cut, (place, pair.place_of(end)) if place and end else None)


def _holds(pair: Pair, link: Link) -> bool:
    def ways(place: str, other: str) -> list[Counterpart]:
        """A value that is wholly wrong is as unlike the reference's in one layout as in any."""
        is_there = place in pair.reference.places and other in pair.places
        found = pair.counterparts(place, other, True) if is_there else []
        return found[:1] + sorted(found[1:], key=lambda way: not way.is_expected)

    criteria: list[Criterion] = [pair.criterion]
    if link.end:
        criteria = [pair.criterion_at(link.end[0], way) for way in ways(*link.end)[:2]]
    layouts = [list(enumerate(ways(*places))) for places in link.cut.items()]
    choices = sorted(islice(product(*layouts), 10_000), key=lambda ways: max(at for at, _ in ways))
    return any(
        pair.excess(dict(zip(link.cut, (way for _, way in choice), strict=True)), criterion) <= 1
        for choice in choices[: budget.LAYOUTS]
        for criterion in criteria
    )
