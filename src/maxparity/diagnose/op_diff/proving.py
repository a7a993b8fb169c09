"""Finds a module's partings on one probe, and holds them to all the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice, product

from maxparity.diagnose.op_diff.divergent_spans import Stretch, stretches
from maxparity.diagnose.op_diff.layouts import Counterpart
from maxparity.diagnose.op_diff.pair import Goal, Pair
from maxparity.diagnose.op_diff.search import Agreement, search
from maxparity.diagnose.proof import WELL_ABOVE

MOST_LAYOUTS = 12  # that are tried on another probe
LEAST_TOKENS = 8  # in the probe that is searched, since fewer match by chance


@dataclass(frozen=True)
class Link:
    """An agreement, by places alone, which are the same on every probe and in every layer."""

    cut: dict[str, str]  # the reference's place -> the candidate's
    end: tuple[str, str] | None  # the same for a goal inside the module


@dataclass(frozen=True)
class Account:
    links: list[Link]
    stretches: list[Stretch]


@dataclass(frozen=True)
class Trial:
    """How an account fares on all probes of one module."""

    doubt: str | None
    probe: str | None = None  # on which it does not hold


def find_account(pair: Pair) -> Account | None:
    if (found := search(pair)) is None:
        return None
    described = stretches(pair, found)
    agreements = {id(agreement): agreement for agreement in (found, *(a for a, _ in described))}
    return Account([_link(pair, a) for a in agreements.values()], [s for _, s in described])


def clearest_probe(open_pair: Callable[[str], Pair], probes: Sequence[str]) -> Pair | None:
    """Take the shortest that shows the fault well. `probes` has the shortest first."""
    shown = None
    for pair in map(open_pair, probes):
        excess = pair.excess({})
        if excess > 10 * WELL_ABOVE and pair.tokens >= LEAST_TOKENS:
            return pair
        shown = pair if excess > WELL_ABOVE else shown
    return shown


def try_account(account: Account, open_pair: Callable[[str], Pair], probes: Sequence[str]) -> Trial:
    shows = False
    for probe in probes:
        pair = open_pair(probe)
        inputs = {place for stretch in account.stretches for place in stretch.inputs}
        if not all(map(pair.is_matched, inputs & pair.reference.places.keys())):
            return Trial(f"on probe {probe} the sides differ before that operation", probe)
        if (excess := pair.excess({})) > 1 and not all(_holds(pair, k) for k in account.links):
            return Trial(f"on probe {probe} the candidate's value there does not suffice", probe)
        shows |= excess > WELL_ABOVE
    return Trial(None if shows else "the error is too near the noise")


def _link(pair: Pair, agreement: Agreement) -> Link:
    cut = {place: pair.place_of(counterpart) for place, counterpart in agreement.cut.items()}
    place, end = agreement.goal.place, agreement.end
    return Link(cut, (place, pair.place_of(end)) if place and end else None)


def _holds(pair: Pair, link: Link) -> bool:
    def ways(place: str, other: str) -> list[Counterpart]:
        """A value that is wholly wrong is as unlike the reference's in one layout as in any."""
        is_there = place in pair.reference.places and other in pair.places
        found = pair.counterparts(place, other, True) if is_there else []
        return found[:1] + sorted(found[1:], key=lambda way: not way.is_expected)

    goals: list[Goal] = [pair.goal]
    if link.end:
        goals = [pair.goal_at(link.end[0], way) for way in ways(*link.end)[:2]]
    layouts = [list(enumerate(ways(*places))) for places in link.cut.items()]
    choices = sorted(islice(product(*layouts), 10_000), key=lambda ways: max(at for at, _ in ways))
    return any(
        pair.excess(dict(zip(link.cut, (way for _, way in choice), strict=True)), goal) <= 1
        for choice in choices[:MOST_LAYOUTS]
        for goal in goals
    )
