"""The one ranking: from all hypotheses to a conclusion for each mistake. It is a pure function.

1. At each faulty tap, the search that is surest of all its claims wins, with all of them.
2. Each of those gets the surest line that any search found at the tap.
3. Those that are alike, or that one change mends, are one conclusion.
4. An operation that is only suspected is left out where the same lines are confirmed.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar, get_args

from maxparity.diagnose.prove import prove
from maxparity.records.evidence.edits import NoPatch, ProvedEdit
from maxparity.records.evidence.hypothesis import (
    Basis,
    Claim,
    Doubt,
    Hypothesis,
    Line,
    Observation,
    Reason,
    Search,
)
from maxparity.records.evidence.operations import OPERATION, PLAIN, OperationsDiffer
from maxparity.records.verdict import Figure, Source, Status

T = TypeVar("T")
SUREST_FIRST: tuple[Status, ...] = get_args(Status)
_VALUES_DIFFER = (Basis.NOT_FINITE, Basis.READS_BUFFER, Basis.FREQUENCIES, Basis.DIVERGES)


@dataclass(frozen=True)
class Conclusion:
    """One mistake, at however many sites. The report words it as a finding."""

    status: Status
    claim: Claim
    sites: list[str]
    members: list[Hypothesis]  # those that won, by depth
    speaker: Hypothesis  # the member whose claim is told
    doubts: list[Doubt]
    lines: list[Line]  # the one to show comes first
    reference_source: Source | None
    observations: list[Observation]
    figures: list[Figure]


@dataclass(frozen=True)
class _Winner:
    hypothesis: Hypothesis
    claim: Claim
    status: Status
    doubts: list[Doubt]
    lines: list[Line]
    context: list[Hypothesis]  # those at its tap that compete with no claim

    @property
    def mistake(self) -> Hashable:
        basis = self.lines[0].basis if self.lines else None
        is_mended = basis in (Basis.DECIDES, Basis.MENDS) and self.claim.cause == OPERATION
        if is_mended or (basis == Basis.DECIDES and not _turns_a_condition(self.lines[0])):
            edits = (seen.model_dump_json() for seen in self.lines[0].observations)
            return self.lines[0].place, *edits
        return type(self.claim), self.claim.identity, self.status


def _turns_a_condition(line: Line) -> bool:
    """That may skip several mistakes at once."""
    edits = (seen for seen in line.observations if isinstance(seen, ProvedEdit))
    return any(edit.no_patch == NoPatch.ONE_BRANCH for edit in edits)


def rank(hypotheses: Sequence[Hypothesis]) -> list[Conclusion]:
    """Conclusions, and their sites, come in the order in which the taps first do."""
    by_tap: dict[Hashable, list[Hypothesis]] = defaultdict(list)
    for at, hypothesis in enumerate(hypotheses):
        by_tap[hypothesis.tap or at].append(hypothesis)
    order, mistakes = _LineOrder(hypotheses), defaultdict(list)
    for tap, rivals in by_tap.items():
        for winner in _winners(rivals, order):
            mistakes[winner.mistake if winner.hypothesis.tap else tap].append(winner)
    found = [_conclusion(winners) for winners in mistakes.values()]
    return [own for own in found if not any(_repeats(own, other) for other in found)]


class _LineOrder:
    """It is the same at every tap, so that one mistake gets one line in all layers."""

    def __init__(self, hypotheses: Sequence[Hypothesis]) -> None:
        lines = [(h.tap, line) for h in hypotheses for line in h.lines]
        mended = {(line.place, tap) for tap, line in lines if line.basis == Basis.MENDS}
        self._taps_mended = Counter(place for place, _ in mended)
        self._differing = {line.place for _, line in lines if line.basis in _VALUES_DIFFER}
        self._of_its_kind = {line.place for _, line in lines if line.basis == Basis.KIND}

    def __call__(self, line: Line) -> tuple[float, ...]:
        """Of changes that mend as many taps, prefer a plain one where the values also differ."""
        if line.basis != Basis.MENDS:
            return (line.basis,)
        is_backed = line.oddness <= PLAIN and line.place in self._differing
        is_of_its_kind = line.place in self._of_its_kind
        taps = self._taps_mended[line.place]
        return line.basis, -taps, not is_backed, line.oddness, not is_of_its_kind


def _winners(rivals: list[Hypothesis], order: _LineOrder) -> list[_Winner]:
    context = [h for h in rivals if h.claim is None or not h.claim.explains]
    shared = [doubt for h in rivals if h.claim is None for doubt in h.doubts]
    search = _best_search(rivals)
    # Another claim of the same search is another mistake, whose lines are its own.
    others = [h for h in rivals if h.search != search or h.claim is None]
    # What holds another claim's weight or number says nothing of this one.
    offered = [line for h in others for line in h.lines if line.basis != Basis.HOLDS]
    winners = []
    for h, claim in ((h, h.claim) for h in rivals if h.claim and h.search == search):
        lines = sorted([*h.lines, *offered], key=order)
        if prove(claim, h.proof, h.doubts)[0] == "confirmed" and not claim.is_fitted:
            # An odd number can make up for a scale that is missing elsewhere.
            lines = [line for line in lines if line.oddness <= PLAIN]
        doubts = [*h.doubts, *shared]
        if claim.cause == OPERATION and _is_contested(h, lines):
            doubts.append(Doubt(reason=Reason.RIVAL_LINE))
        if _only_uses_it(claim, lines):
            doubts.append(Doubt(reason=Reason.TABLE_ELSEWHERE))
        winners.append(_Winner(h, claim, *prove(claim, h.proof, doubts), lines, context))
    return winners


def _best_search(rivals: list[Hypothesis]) -> Search | None:
    """A search's claims explain the fault together, so it stands as its least sure one does."""
    standings: dict[Search, list[tuple[bool, int]]] = defaultdict(list)
    for h in rivals:
        if h.claim:
            status, _ = prove(h.claim, h.proof, h.doubts)
            standings[h.search].append((not h.overrules, SUREST_FIRST.index(status)))
    return min(standings, key=lambda search: (max(standings[search]), search), default=None)


def _is_contested(winner: Hypothesis, lines: list[Line]) -> bool:
    """Say whether as plain a change mends another line, and the winner cannot tell them apart."""
    if not lines or (best := lines[0]).basis != Basis.MENDS:
        return False
    # Its proof is about the tokens' values, so it decides no line if a table differs too.
    own = min(winner.lines, key=lambda line: line.basis, default=None)
    if own and own.basis in (Basis.UNUSED, Basis.DIVERGES) and own.place == best.place:
        return False
    others = (line for line in lines if line.basis == Basis.MENDS and line.place != best.place)
    return any(other.oddness <= max(best.oddness, PLAIN) for other in others)


def _only_uses_it(claim: Claim, lines: list[Line]) -> bool:
    """In a traced graph, values that differ after a table say nothing of the line that made it."""
    is_traced = any(line.basis == Basis.CALL for line in lines)
    spans = claim.spans if isinstance(claim, OperationsDiffer) and is_traced else []
    return any(span.takes_a_table for span in spans) and lines[0].basis > Basis.UNUSED


def _conclusion(winners: list[_Winner]) -> Conclusion:
    """It is only as sure as its least sure member."""
    speaker = max(winners, key=lambda w: (SUREST_FIRST.index(w.status), w.hypothesis.clearness))
    members = [winner.hypothesis for winner in winners]
    told = [speaker.hypothesis, *(h for winner in winners for h in winner.context)]
    placed = min(winners, key=lambda w: w.lines[0].basis if w.lines else len(Basis) + 1)
    sources = (h.reference_source for h in (*members, *told))
    return Conclusion(
        status=speaker.status,
        claim=speaker.claim,
        sites=_unique(site for member in members for site in member.sites),
        members=members,
        speaker=speaker.hypothesis,
        doubts=_unique(speaker.doubts),
        lines=placed.lines,
        reference_source=next(filter(None, sources), None),
        observations=_unique(seen for h in told for seen in h.observations),
        figures=next(filter(None, (h.figures for h in told)), []),
    )


def _repeats(own: Conclusion, other: Conclusion) -> bool:
    """One mistake can show in two values, of which only one is near enough for a proof."""

    def told(found: Conclusion) -> tuple[object, ...]:
        return found.claim.cause, [line.place for line in found.lines[:1]], found.reference_source

    is_weaker = (own.claim.cause, own.status, other.status) == (OPERATION, "suspected", "confirmed")
    return is_weaker and told(own) == told(other) and set(own.sites) <= set(other.sites)


def _unique(items: Iterable[T]) -> list[T]:
    found: list[T] = []
    for item in items:
        if item not in found:
            found.append(item)
    return found
