"""Looks for the earliest places at which the candidate's values make the reference agree.

Matching by content shows up to where the sides agree. From where on they agree is found from the
output backwards: the candidate's values are put in one step earlier, for as long as all that
follows still agrees. What is left between the two is where they diverge.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice, product

import torch

from maxparity.diagnose import budget
from maxparity.diagnose.op_diff.layouts import SAME, Counterpart
from maxparity.diagnose.op_diff.pair import Criterion, Cut, Pair

MOST_LIKELY, NEAREST, BY_FIBRES = 3, 2, 16  # of the candidate's places

Ways = dict[str, list[Counterpart | None]]  # by place. With None it keeps its own value


@dataclass(frozen=True)
class Agreement:
    """With the candidate's values at `cut`, the reference reaches the criterion."""

    cut: Cut
    criterion: Criterion
    end: Counterpart | None = None  # what the criterion holds, unless it is the sublayer's own


def search(pair: Pair) -> Agreement | None:
    last = pair.criterion.place or pair.reference.last
    if cut := _at_once(pair, last):
        return Agreement(_earliest(pair, cut, pair.criterion), pair.criterion)
    everything = list(reversed(pair.places))
    for counterpart in options(pair, last, everything):
        if pair.excess({last: counterpart}) <= 1:
            return Agreement(_earliest(pair, {last: counterpart}, pair.criterion), pair.criterion)
    # The candidate may hold its output only in parts, which are added up outside the sublayer.
    cut = _step(pair, {}, last, everything, pair.criterion)
    return Agreement(_earliest(pair, cut, pair.criterion), pair.criterion) if cut else None


def upstream(pair: Pair, cut: Cut, place: str, is_telling: set[str]) -> Iterator[Agreement]:
    """Find, before a divergence, operations that both sides have: then another precedes them.

    `is_telling` holds the places whose operations count as such.
    """
    pool = pair.ancestors(cut[place].operations)
    between = [other for other in pair.unmatched_behind(place, cut)[:-1] if other in is_telling]
    for other in between[::-1][: budget.SHARED_PLACES]:
        for end in options(pair, other, pool)[:2]:
            criterion, before = pair.criterion_at(other, end), pair.ancestors(end.operations)[1:]
            if pair.unshared_behind(end.operations) and (
                earlier := _step(pair, {}, other, before, criterion, budget.NEAR_FRONTIERS)
            ):
                yield Agreement(_earliest(pair, earlier, criterion), criterion, end)


def options(pair: Pair, place: str, pool: list[str]) -> list[Counterpart]:
    """List what may be the candidate's value at that place, the likeliest first."""
    ways = [pair.counterparts(place, other, at < BY_FIBRES) for at, other in enumerate(pool)]
    ways = list(filter(None, ways))
    ranked = sorted((own[0] for own in ways), key=_rank)
    more = [own[0] for own in ways[:NEAREST]]
    more += [way for own in ways[:NEAREST] for way in own if way.is_expected]
    if pair.is_matched(place):  # then the candidate may have the same values in another order
        more += [way for own in ways[:NEAREST] for way in own[1:6]]
    # A candidate in PyTorch runs much of the reference's own code.
    twins = [way for own in ways for way in own if way.is_expected and pair.is_twin(place, way)]
    found = [*twins[:1], *islice(_distinct(ranked), MOST_LIKELY), *more]
    # A bias puts one more value between a projection's input and its output.
    found += [way for own in ways[NEAREST : NEAREST + 1] for way in own if way.is_expected]
    own = pair.reference.values(place)
    return [way for way in _distinct(found) if not all(map(torch.equal, own, way.values))]


def _rank(way: Counterpart) -> tuple[int, float, int]:
    """Of equal values, the one that the candidate computed first comes first."""
    return -round(way.likeness / (100 * SAME)), way.gap, way.operations[0]


def _distinct(ways: list[Counterpart]) -> Iterator[Counterpart]:
    for at, way in enumerate(ways):
        alike = (other for other in ways[:at] if other.gap == way.gap)
        if not any(all(map(torch.equal, way.values, other.values)) for other in alike):
            yield way


def _at_once(pair: Pair, last: str) -> Cut | None:
    """Try the first results that have no match, which is all that most faults take."""
    unmatched = pair.unmatched_behind(last)
    first = [p for p in unmatched if not set(pair.reference.parents(p)).intersection(unmatched)]
    unshared = pair.unshared_behind(range(len(pair.candidate.operations)))
    pool = [*(pair.candidate.operations[at].place for at in unshared), *pair.places]
    ways: Ways = {
        place: [*options(pair, place, list(dict.fromkeys(pool))), None] for place in first
    }
    return _fill(pair, {}, ways, pair.criterion, set())


def _earliest(pair: Pair, cut: Cut, criterion: Criterion) -> Cut:
    settled: set[str] = set()
    while left := cut.keys() - settled:
        place = max(left, key=lambda other: pair.reference.places[other][0])
        rest = {other: counterpart for other, counterpart in cut.items() if other != place}
        pool = pair.ancestors(cut[place].operations)
        if earlier := _step(pair, rest, place, pool, criterion):
            cut = earlier
        else:
            settled.add(place)
            cut = _first_computed(pair, cut, place, pool, criterion)
    return cut


def _step(
    pair: Pair,
    rest: Cut,
    place: str,
    pool: list[str],
    criterion: Criterion,
    most: int = budget.FRONTIERS,
) -> Cut | None:
    """Find values for places before this one, with which it needs none.

    A place that the candidate has keeps its own value, unless nothing else will do.
    """
    tried: set[object] = set()
    options_at = cache(lambda other: options(pair, other, pool))
    frontiers = list(islice(_frontiers(pair, place, rest), most))
    for may_change in (False, True):
        for frontier in frontiers:
            ways: Ways = {p: [*options_at(p), None] for p in frontier if not pair.is_matched(p)}
            if may_change:
                ways |= {p: [None, *options_at(p)] for p in frontier if pair.is_matched(p)}
            if cut := _fill(pair, rest, ways, criterion, tried):
                return cut
    return None


def _fill(
    pair: Pair, rest: Cut, ways: Ways, criterion: Criterion, tried: set[object]
) -> Cut | None:
    """Try the likeliest choices of one way for each place."""
    ranks = islice(product(*(range(len(own)) for own in ways.values())), budget.RERUNS)
    choices = sorted(ranks, key=lambda choice: (max(choice, default=0), sum(choice)))
    # If a value is far off, its fibres in some other order are more alike than it is.
    as_stored = tuple(
        next((at for at, way in enumerate(own) if not way or way.is_expected), 0)
        for own in ways.values()
    )
    for choice in (*choices[: budget.FILLINGS], as_stored):
        chosen = ((place, ways[place][rank]) for place, rank in zip(ways, choice, strict=True))
        cut = rest | {place: way for place, way in chosen if way}
        if cut and (key := frozenset(cut.items())) not in tried and pair.runs < budget.RERUNS:
            tried.add(key)
            if pair.excess(cut, criterion) <= 1:
                return cut
    return None


def _frontiers(pair: Pair, place: str, filled: Cut) -> Iterator[list[str]]:
    """Yield the sets of places that this one is computed from, the nearest first."""

    def before(places: set[str], replaced: str) -> frozenset[str]:
        return frozenset({*places, *pair.reference.parents(replaced)} - {replaced} - filled.keys())

    def order(other: str) -> int:
        return -pair.reference.places[other][0]

    # The first queue always replaces the latest place, and so gets through a long span.
    deep, wide = before(set(), place), [before(set(), place)]
    seen = {deep}
    yield sorted(deep, key=order)
    while wide:
        current = wide.pop(0)
        left = [other for other in deep if not pair.is_matched(other)]
        deep = before(set(deep), min(left, key=order)) if left else deep
        open_places = sorted((p for p in current if not pair.is_matched(p)), key=order)
        for frontier in (deep, *(before(set(current), other) for other in open_places)):
            if frontier not in seen:
                seen.add(frontier)
                wide.append(frontier)
                yield sorted(frontier, key=order)


def _first_computed(pair: Pair, cut: Cut, place: str, pool: list[str], criterion: Criterion) -> Cut:
    """Of the candidate's values that will do at this place, take the earliest."""
    ways = (way for way in options(pair, place, pool) if way.operations < cut[place].operations)
    for way in sorted(ways, key=lambda way: way.operations):
        if pair.excess(cut | {place: way}, criterion) <= 1:
            return cut | {place: way}
    return cut
