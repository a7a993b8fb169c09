"""Both sides' tapes of one sublayer on one probe."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeVar

import torch
from torch import Tensor

from maxparity.diagnose.op_diff.actions import steps
from maxparity.diagnose.op_diff.content import Content, plain
from maxparity.diagnose.op_diff.layouts import Counterpart, Fibres, Order, counterparts
from maxparity.reference.replay.rerun import Rerun
from maxparity.reference.replay.tape import Tape

T = TypeVar("T")
Cut = dict[str, Counterpart]  # the candidate's values, by the reference's places that they fill


@dataclass(frozen=True)
class Criterion:
    """What the reference must give, to agree."""

    place: str | None  # None for the sublayer's output
    excess: Callable[[list[Tensor]], float]  # the error of those results, in limits


class Pair:
    def __init__(
        self, reference: Rerun, candidate: Tape, criterion: Criterion, tolerance: float
    ) -> None:
        """Two values are the same if they differ by less than `tolerance`."""
        self.reference, self.candidate, self.criterion = reference, candidate, criterion
        self.tokens, self._tolerance, self.runs = len(candidate.ends["in"]), tolerance, 0
        self.places: dict[str, list[int]] = defaultdict(list)
        for at, operation in enumerate(candidate.operations):
            self.places[operation.place].append(at)
        offered = Content(candidate.values, self.tokens, tolerance)
        # Of a place of the reference, and of one operation of the candidate.
        self.is_matched = cache(lambda place: _all(map(offered.holds, reference.values(place))))
        self.is_shared = cache(lambda at: self._matched.holds(candidate.values[at]))
        self.counterparts, self._known = cache(self._counterparts), cache(self._known_order)

    @cached_property
    def _matched(self) -> Content:
        """A value that is partly right must not pass for one that both sides have."""
        places = filter(self.is_matched, self.reference.places)
        values = [value for place in places for value in self.reference.values(place)]
        return Content(values, self.tokens, self._tolerance)

    def excess(self, cut: Cut, criterion: Criterion | None = None) -> float:
        """Measure the reference, with the candidate's values put in. Up to 1 it agrees."""
        self.runs, criterion = self.runs + 1, criterion or self.criterion
        found = self.reference.run({place: c.values for place, c in cut.items()}, criterion.place)
        return criterion.excess(found) if found else torch.inf

    def criterion_at(self, place: str, counterpart: Counterpart) -> Criterion:
        def excess(found: list[Tensor]) -> float:
            pairs = zip(map(plain, found), map(plain, counterpart.values), strict=True)
            gaps = (float((a - b).norm() / b.norm().clamp(min=1e-30)) for a, b in pairs)
            return max(gaps) / (self._tolerance / 4)

        return Criterion(place, excess)

    def unmatched_behind(self, place: str, stops: Collection[str] = ()) -> list[str]:
        """List the reference's places from its last matched values to this one, in order."""
        found = _behind([place], self.reference.parents, self.is_matched, stops)
        return sorted(found, key=lambda other: self.reference.places[other][0])

    def unshared_behind(self, operations: Iterable[int], stops: Collection[int] = ()) -> list[int]:
        """List the candidate's operations from its last matched values to these, in order."""
        return sorted(_behind(operations, self._parents, self.is_shared, stops))

    def added_to(self, place: str, operations: Iterable[int]) -> list[int]:
        """List the candidate's operations from its value at a matched place to these, in order.

        If it does something twice, the first result is one that the reference has too, later.
        """
        own = Content(self.reference.values(place), self.tokens, self._tolerance)
        found = _behind(
            operations, self._parents, lambda at: own.holds(self.candidate.values[at]), ()
        )
        return sorted(found) if all(map(self._parents, found)) else []

    def ancestors(self, operations: Iterable[int]) -> list[str]:
        """List the candidate's places that lead to these operations, the nearest first."""
        found = sorted(_behind(operations, self._parents, lambda _: False, ()), reverse=True)
        return list(dict.fromkeys(self.candidate.operations[at].place for at in found))

    def holding(self, wanted: Tensor) -> list[int]:
        """List the candidate's operations whose result is that value."""
        own = Content([wanted], self.tokens, self._tolerance)
        return [
            at
            for at, value in enumerate(self.candidate.values)
            if value is not None and value.numel() == wanted.numel() and own.holds(value)
        ]

    def take(self, operations: Iterable[int], places: Iterable[str]) -> bool:
        """Say whether the candidate's operations are given the reference's floats at `places`."""
        given = (self.candidate.values[at] for own in operations for at in self._parents(own))
        wanted = (v for place in places for v in self.reference.values(place))
        offered = Content(given, self.tokens, self._tolerance)
        return all(offered.holds(value) for value in wanted if value.is_floating_point())

    def flowing_into(self, operations: Iterable[int]) -> set[int]:
        """Find the candidate's operations whose values, and not just indices, lead to these."""

        def is_index(at: int) -> bool:
            return (
                value := self.candidate.values[at]
            ) is not None and not value.is_floating_point()

        return _behind(operations, self._parents, is_index, ())

    def maker_of(self, at: int, past: Collection[str] = ()) -> int:
        """Go back through what only moves a value, and through the routines in `past`."""
        while (made := self.candidate.operations[at]).parents:
            if made.routine not in past and steps([made], is_coarse=False):
                break
            at = made.parents[0]
        return at

    def readers_of(self, wanted: Tensor, alike: list[int], among: Container[int]) -> list[int]:
        """List what reads the results that hold a value, up to the last that computes with it."""
        operations = self.candidate.operations
        made = operations[self.maker_of(alike[0])]
        own = Content([wanted], self.tokens, self._tolerance)
        reached, readers, known = set(alike), list[int](), None
        for at, operation in enumerate(operations):
            if at not in among or not (parents := reached.intersection(operation.parents)):
                continue
            if steps([operation], is_coarse=False):
                readers, known = [*readers, at], len(readers) + 1
            elif self._keeps(at, max(parents), own, wanted):
                reached.add(at)
                # The maker's own line may only move it, as into a cache.
                if operation.source != made.source:
                    readers.append(at)
        return readers[:known]

    def _keeps(self, at: int, parent: int, own: Content, wanted: Tensor) -> bool:
        """Say whether a move still has a value, or one device's part of it. Only a cut may not."""
        value, given = self.candidate.values[at], self.candidate.values[parent]
        if value is None or given is None or value.numel() >= given.numel():
            return True
        return own.holds(value) or Content([value], self.tokens, self._tolerance).holds(wanted)

    def place_of(self, counterpart: Counterpart) -> str:
        return self.candidate.operations[counterpart.operations[0]].place

    def is_twin(self, place: str, counterpart: Counterpart) -> bool:
        """Say whether both sides compute it by the same operation on the same line."""
        own = self.reference.tape.operations[self.reference.places[place][0]]
        other = self.candidate.operations[counterpart.operations[0]]
        lines = [op.source.stack[:1] if op.source else None for op in (own, other)]
        return own.name == other.name and lines[0] == lines[1] and bool(lines[0])

    def _parents(self, at: int) -> list[int]:
        return self.candidate.operations[at].parents

    def _values(self, place: str) -> dict[int, Tensor]:
        values = ((at, self.candidate.values[at]) for at in self.places[place])
        return {at: value for at, value in values if value is not None}

    def _counterparts(self, place: str, other: str, by_fibres: bool) -> list[Counterpart]:
        own, found = self.reference.values(place), self._values(other)
        known = self._known if by_fibres else None
        return counterparts(own, found, self.tokens, known) if own and found else []

    def _known_order(self, kind: int, counts: tuple[int, ...], offered: int) -> Order | None:
        """Find how the candidate orders the fibres of some matched value with as many."""
        for place in reversed(self.reference.places):
            own = self.reference.values(place)
            itself = Fibres.of(own, own, self.tokens, kind) if len(own) == len(counts) else None
            if itself and itself.counts == counts and self.is_matched(place):
                for other in (p for p, made in self.places.items() if self.is_shared(made[0])):
                    both = Fibres.of(own, list(self._values(other).values()), self.tokens, kind)
                    is_as_many = both and len(both.offered) == offered
                    if both and is_as_many and (order := both.exact_order(self._tolerance)):
                        return order
        return None


def _all(holds: Iterable[bool]) -> bool:
    found = list(holds)
    return bool(found) and all(found)


def _behind(
    starts: Iterable[T],
    parents: Callable[[T], list[T]],
    is_end: Callable[[T], bool],
    stops: Collection[T],
) -> set[T]:
    found, pending = set[T](), list(starts)
    while pending:
        if (item := pending.pop()) not in found and not is_end(item):
            found.add(item)
            pending += [parent for parent in parents(item) if parent not in stops]
    return found
