"""What each side does between the last values that they share and the next."""

from collections.abc import Sequence
from dataclasses import dataclass

from maxparity.diagnose import budget
from maxparity.diagnose.op_diff.actions import (
    MOVE,
    NORMALISE,
    Step,
    actions,
    call_of,
    is_telling,
    listing,
    steps,
)
from maxparity.diagnose.op_diff.layouts import Counterpart
from maxparity.diagnose.op_diff.pair import Cut, Pair
from maxparity.diagnose.op_diff.search import Agreement, upstream
from maxparity.records.evidence.operations import Listing, Operand, SpanActions
from maxparity.records.tape import Operation
from maxparity.records.verdict import Source
from maxparity.reference.replay.tape import INPUT, Tape

MOST_STEPS = 4  # on a side, for the span to count as one operation


@dataclass(frozen=True)
class DivergentSpan:
    inputs: list[str]  # the reference's places before it, which the candidate has too
    reference: list[Step]  # what only that side does, or does otherwise
    candidate: list[Step]
    reference_source: Source | None
    source: Source | None
    is_narrow: bool
    has_other_operand: bool  # both do the same, the candidate to another value that both have
    is_done_elsewhere: bool  # one side does nothing here, but has such a step in the module
    candidate_listing: Listing
    reference_listing: Listing
    maker: Source | None  # of the candidate's value at its end, if the module goes on with that
    user: Source | None  # the last to compute with it

    @property
    def is_reordered(self) -> bool:
        return len(self.reference) > 1 and not any(_unlike(self.reference, self.candidate))

    @property
    def is_a_gap(self) -> bool:
        """Say whether the candidate does nothing where the reference computes."""
        return bool(self.reference) and not self.candidate

    @property
    def verbs(self) -> tuple[tuple[str, ...], ...]:
        return tuple(tuple(a.verb for a in side) for side in (self.reference, self.candidate))

    @property
    def record(self) -> SpanActions:
        return SpanActions(
            reference=actions(self.reference),
            candidate=actions(self.candidate),
            has_other_operand=self.has_other_operand,
            is_done_elsewhere=self.is_done_elsewhere,
        )


def divergent_spans(
    pair: Pair, found: Agreement, depth: int = 1
) -> list[tuple[Agreement, DivergentSpan]]:
    """Describe each divergence of a cut, and split one that is really two in a row."""
    described = []
    for place in sorted(found.cut, key=lambda place: pair.reference.places[place][0]):
        whole = [(found, describe(pair, found.cut, place))]
        is_long = max(len(whole[0][1].reference), len(whole[0][1].candidate)) > 1
        may_split = is_long and not whole[0][1].is_reordered and depth < budget.IN_A_ROW
        described += (may_split and _split(pair, found, place, depth)) or whole
    return described


def _split(
    pair: Pair, found: Agreement, place: str, depth: int
) -> list[tuple[Agreement, DivergentSpan]]:
    operations = pair.reference.tape.operations
    telling = {operation.place for operation in operations if is_telling(operation)}
    for earlier in upstream(pair, found.cut, place, telling):
        assert earlier.criterion.place is not None
        assert earlier.end is not None
        between = {earlier.criterion.place: earlier.end}
        rest = {other: way for other, way in found.cut.items() if other != place}
        if pair.excess(rest | between, found.criterion) <= 1:
            continue
        parts = divergent_spans(pair, earlier, depth + 1)
        last = describe(pair, found.cut | between, place)
        # What one side does before the shared operations and the other after may be one rewrite.
        crosses = any(
            a.verb == b.verb
            for _, first in parts
            for x, y in ((first.reference, last.candidate), (first.candidate, last.reference))
            for a in x
            for b in y
        )
        return [] if crosses else [*parts, (found, last)]
    return []


def describe(pair: Pair, cut: Cut, place: str) -> DivergentSpan:
    rerun, counterpart = pair.reference, cut[place]
    places = pair.unmatched_behind(place, cut)
    stops = {at for other, way in cut.items() if other != place for at in way.operations}
    firsts = [rerun.places[other][0] for other in places]
    own = [rerun.tape.operations[at] for at in _effective(rerun.tape, firsts)]
    behind = pair.unshared_behind(set(counterpart.operations) - stops, stops)
    if not places and not behind:
        behind = pair.added_to(place, counterpart.operations)
    if counterpart.values[0].is_floating_point():  # how indices are computed says nothing of it
        held = pair.candidate.values
        behind = [at for at in behind if (v := held[at]) is None or v.is_floating_point()]
    theirs = [pair.candidate.operations[at] for at in _effective(pair.candidate, behind)]
    reference, candidate, is_narrow = _difference(own, theirs)
    if not reference and not candidate:
        made = pair.candidate.operations[counterpart.operations[0]]
        reference = [Step(MOVE, source=own[-1].source)] if own else []
        candidate = [
            Step(MOVE, operand=Operand.OTHER_ORDER if own else Operand.NONE, source=made.source)
        ]
        # A view leaves no operation, so only one that copies shows the line.
        is_narrow = not is_telling(made) and not steps([made], is_coarse=False)
    before = dict.fromkeys(p for other in places or [place] for p in rerun.parents(other))
    inputs = [other for other in before if other not in places and other not in cut]
    is_alike = bool(places and behind) and actions(reference) == actions(candidate)
    made_at = used_at = None
    if candidate:  # of what only the candidate does, the last step brings it into the value
        source = candidate[0 if reference else -1].source
    else:
        source, made_at, used_at = _gap(pair, counterpart, reference, own, bool(theirs))
    return DivergentSpan(
        inputs=inputs if places else [place],
        reference=reference,
        candidate=candidate,
        reference_source=reference[0].source if reference else _maker(pair, place),
        source=source,
        maker=made_at,
        user=used_at,
        is_narrow=is_narrow,
        has_other_operand=is_alike and not pair.take(behind, inputs),
        is_done_elsewhere=(not candidate and _has_any(pair.candidate, reference))
        or (not reference and _has_any(rerun.tape, candidate)),
        candidate_listing=listing(
            pair.candidate.operations, theirs, counterpart.operations, candidate
        ),
        reference_listing=listing(rerun.tape.operations, own, rerun.places[place], reference),
    )


def _has_any(tape: Tape, wanted: list[Step]) -> bool:
    """Say whether a side takes one of those steps anywhere in the module."""
    if any(step.verb == MOVE for step in wanted):
        return True  # every module moves values, and a view leaves no operation
    own = [step for is_coarse in (True, False) for step in steps(tape.operations, is_coarse)]
    return any(step.is_like(other) for step in wanted for other in own)


def _gap(
    pair: Pair, end: Counterpart, missing: list[Step], own: list[Operation], goes_on: bool
) -> tuple[Source | None, Source | None, Source | None]:
    """Name the line to show for a value that lacks something, its maker and its last user.

    With `goes_on`, the span also holds what both sides do, so its end may be too late.
    """
    tape, theirs = pair.reference.tape, pair.candidate.operations
    lacking = [op for op in own if any(a.source in (op.source, call_of(op)) for a in missing)]
    given = (tape.values[at] for op in lacking if goes_on for at in op.parents)
    starts = (value for value in given if value is not None and value.is_floating_point())
    flow = pair.flowing_into(end.operations)
    held = ((value, sorted(flow.intersection(pair.holding(value)))) for value in starts)
    if start := next((found for found in held if found[1]), None):
        alike, readers = start[1], pair.readers_of(*start, flow)
    else:
        alike = pair.holding(end.values[0]) or [end.operations[0]]
        readers = pair.readers_of(end.values[0], alike, range(len(theirs)))
    if not readers:
        return theirs[pair.maker_of(alike[0])].source, None, None
    # A rotation keeps lengths, so a scale or a norm with no weight may as well come before it.
    commutes = all(a.factor or a.verb == NORMALISE for a in missing)
    commutes &= not any(op.fixed for op in own if op.routine == "norm")
    maker = pair.maker_of(alike[0], past=["rope"] if commutes else [])
    # What is done to the queries is usually written next to what the keys lack.
    meanwhile = steps(theirs[maker + 1 : readers[-1]], is_coarse=True)
    beside = next((a.source for a in meanwhile if a.is_like(missing[0])), theirs[readers[0]].source)
    made_at = None if theirs[maker].name == INPUT else theirs[maker].source
    return beside, made_at, theirs[readers[-1]].source


def _effective(tape: Tape, operations: list[int]) -> list[int]:
    """Leave out what changes no value, such as the 1e-20 that guards a division."""

    def is_idle(at: int) -> bool:
        operation, value = tape.operations[at], tape.values[at]
        if operation.name != "add" or not operation.numbers or len(operation.parents) != 1:
            return False
        given = tape.values[operation.parents[0]]
        return value is not None and given is not None and value.flatten().equal(given.flatten())

    return [at for at in operations if not is_idle(at)] or operations


def _difference(
    own: list[Operation], theirs: list[Operation]
) -> tuple[list[Step], list[Step], bool]:
    """Return what is left of each side without what they share, and whether it was short."""
    whole = [steps(side, is_coarse=True) for side in (own, theirs)]
    is_narrow = max(map(len, whole)) <= MOST_STEPS
    if any(left := _without_shared(*whole)):
        return *left, is_narrow
    if [step.verb for step in whole[0]] == [NORMALISE]:
        fine = [steps(side, is_coarse=False) for side in (own, theirs)]
        if any(left := _without_shared(*fine)):
            return *left, max(map(len, left)) <= MOST_STEPS
    same = [[step for step in side if not step.factor] or side for side in whole]
    return same[0][:1], same[1][:1], len(same[0]) == 1


def _without_shared(own: list[Step], theirs: list[Step]) -> tuple[list[Step], list[Step]]:
    """A scale may be applied early or late, so one that both sides have is dropped anywhere."""
    scales = [[step for step in side if step.factor] for side in (own, theirs)]
    kept = [step for side in _unlike(*scales) for step in side]
    own, theirs = ([a for a in side if not a.factor or a in kept] for side in (own, theirs))
    for end in (-1, 0):
        while own and theirs and own[end].is_like(theirs[end]):
            del own[end], theirs[end]
    if not any(step.factor for step in (*own, *theirs)):
        return own, theirs
    others = [[step for step in side if not step.factor] for side in (own, theirs)]
    if actions(others[0]) == actions(others[1]):  # then only the scales differ
        return [a for a in own if a.factor], [a for a in theirs if a.factor]
    return own, theirs


def _unlike(own: Sequence[Step], theirs: Sequence[Step]) -> tuple[list[Step], list[Step]]:
    left, rest = [], list(theirs)
    for step in own:
        twin = next((other for other in rest if step.is_like(other)), None)
        if twin:
            rest.remove(twin)
        else:
            left.append(step)
    return left, rest


def _maker(pair: Pair, place: str) -> Source | None:
    """Name the line that makes the value to which only the candidate does something."""
    operations, made = pair.reference.tape.operations, pair.reference.places[place]
    return operations[made[0]].source or _reader(operations, made)


def _reader(operations: list[Operation], made: Sequence[int]) -> Source | None:
    """Name the line that goes on with those results."""
    reached = set(made)
    for at, operation in enumerate(operations):
        if reached.intersection(operation.parents):
            if steps([operation], is_coarse=False):
                return operation.source
            reached.add(at)
    return operations[made[0]].source
