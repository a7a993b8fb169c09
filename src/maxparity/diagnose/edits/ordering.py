"""The order in which edits are tried: by their oddness, plus their distance from the fault."""

import ast
import heapq
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, count

from maxparity.diagnose import budget
from maxparity.diagnose.edits.proposing.arithmetic import (
    holds_a_wrong_number,
    weighed_by_its_result,
)
from maxparity.diagnose.edits.proposing.choices import other_choices
from maxparity.diagnose.edits.proposing.keywords import other_keywords
from maxparity.diagnose.edits.proposing.missing_steps import missing_steps
from maxparity.diagnose.edits.proposing.proposals import (
    AS_PLAIN,
    SLIP,
    Context,
    Proposal,
    expressions,
)
from maxparity.diagnose.edits.proposing.structure import of_statement, other_structure
from maxparity.diagnose.edits.proposing.values import other_values
from maxparity.diagnose.edits.watching.data_flow import DataFlow, Part
from maxparity.diagnose.edits.watching.execution import Execution
from maxparity.diagnose.edits.watching.scopes import (
    ALIKE,
    TENSORS,
    kind_of,
    value_of,
)
from maxparity.diagnose.edits.watching.statements import Statement
from maxparity.diagnose.edits.watching.unread import loose_ends
from maxparity.records.diagnosis import Clues

# Distances
NEAR, FAR = 3, 4.5  # past the first a link counts for less; the second is of what no link reaches
ADAPTER, SUSPECT_ADAPTER = 2.2, 0.6  # the second if a weight is known to differ
NAMED_AS_THE_CAUSE = 0.5  # of a `sliding_window=` from that cause
NAMES_THE_WEIGHT = -0.5  # of a statement with "o_proj" in it, or under such a condition
# Added to a turn
IN_MAX, IN_A_SHARED_LAYER = 1.5, 3  # where there is a port. Many models have tested those layers
NO_HOLDER = 0.7  # for a line without the wrong number, if some have it
SETS_THE_CAUSE = -1
OF_A_NUMBER = -0.8  # for an edit of Python's own arithmetic, if a number is known to be wrong
OF_A_SIZE = 1.2  # for an edit of one, since few such edits build
# For each earlier edit with that result: of the same expression, of its part, of its statement,
# and with the same tensor or layer
NO_EFFECT, NO_BUILD, NO_GOOD = (1.5, 0.4, 0.04, 0), (0.3, 0.05, 0.01, 0.25), (0.1, 0.02, 0, 0)
STILL_NOT_FINITE = (0.5, 0.2, 0.04, 0)
# Added to the oddness of an edit that has passed
REMOVAL = -1.5  # what can go was never needed
BYPASS = 3  # so the slip in what was computed comes first
NO_PATCH, OF_A_CONDITION = 1.2, 0.7  # so a slip inside a branch comes before turning its condition
# Added to the oddness of an edit to a parameter's default, which a caller should override. Also to
# a size or to one of these, which a port that runs has right
SELDOM_MEANT = 2
_LAYOUT = re.compile("dtype|device|encoding|shape|^strict$")
_SIZE = re.compile("(dims?|heads|(hidden|vocab|intermediate)_size)$")


class Ordering:
    def __init__(self, execution: Execution, clues: Clues, has_port: bool) -> None:
        self._execution, self._clues, self._has_port = execution, clues, has_port
        self._statements = execution.statements
        self._flow = DataFlow(self._statements)
        self._context = Context(self._flow, clues, execution.shapes)
        self._setbacks: dict[object, float] = defaultdict(float)
        self._distances: dict[Part, float] = {}
        self._proved = self._named_by_searches() if clues.are_proved else {}
        if clues.are_proved:  # another branch may hide the fault, and leave it where it is
            behind = self._flow.distances(self._proved, by_guards=False)
            self._statements = list(dict.fromkeys(part.statement for part in behind))

    def from_the_fault(self) -> Iterator[Proposal]:
        starts = self._named_by_searches()
        parts = [part for own in self._statements for part in self._flow.parts(own)]
        if holders := [part for part in parts if holds_a_wrong_number(part, self._context)]:
            starts = {part: distance + NO_HOLDER for part, distance in starts.items()}
            starts |= dict.fromkeys(holders, 0)
        for part in parts:
            for distance in self._by_names(part):
                starts[part] = min(starts.get(part, distance), distance)
        self._distances = self._flow.distances(starts)
        return self._queue(self._statements, self._distances)

    def loose_end(self) -> Statement | None:
        """Find the port's own `pass`, or a result that nothing reads, near the fault."""
        reached = sorted(self._distances.items(), key=lambda pair: pair[1])
        near = (part.statement for part, distance in reached if distance <= NEAR)
        for own in (own for own in near if own.file.is_own and own.function):
            if found := loose_ends(own):
                return found[-1]
        return None

    def around(self, own: Proposal, farthest: float) -> Iterator[Proposal]:
        """Go back from an edit. One to a condition may only skip the statement that is wrong.

        The first lines to use its value come too, since it may only make up for one of them.
        """
        statement = own.part.statement
        guarded = [other for other in self._statements if statement in other.guards]
        distances = self._flow.distances(
            dict.fromkeys([own.part, *map(Part, [statement, *guarded])], 0)
        )
        distances = dict.fromkeys(self._flow.users_of(own.part)[:2], 0.5) | distances
        near = {part.statement for part, distance in distances.items() if distance <= farthest}
        return self._queue([other for other in self._statements if other in near], distances)

    def set_back(self, own: Proposal, by: tuple[float, ...]) -> None:
        for place, amount in zip(_places(own), by, strict=True):
            self._setbacks[place] += amount

    def best_first(self, mending: list[Proposal]) -> list[Proposal]:
        """The plainest is best, unless it cuts off a slip that another mends.

        Of lines that hand on the same wrong value, the earliest is best.
        """
        direct = [own for own in mending if not self._diverts(own)]
        ranked = sorted(direct or mending, key=self.preference)
        plainest = next(filter(self.slips_behind(ranked[0]), ranked), ranked[0])
        others = [own for own in ranked if own is not plainest]
        most = self.preference(plainest) + AS_PLAIN
        same = [own for own in others if own.hands_on(plainest) and self.preference(own) <= most]
        best = min([plainest, *same], key=lambda own: own.part.statement.order)
        return [best, *(own for own in (plainest, *others) if own is not best)]

    def slips_behind(self, cut: Proposal) -> Callable[[Proposal], bool]:
        """Return a test for a plain edit of what feeds the value that `cut` leaves out."""
        behind = self._flow.distances({cut.part: 0}, by_guards=False) if cut.cuts_off else {}

        def is_one(own: Proposal) -> bool:
            is_behind = behind.get(own.part, math.inf) <= budget.BETTER_DISTANCE
            most = self.preference(cut) if own.cuts_off else SLIP
            is_plain = not own.no_patch and self.preference(own) <= most
            return is_behind and is_plain and own.part.statement is not cut.part.statement

        return is_one

    def preference(self, own: Proposal) -> float:
        statement = own.part.statement
        is_removal = own.node is statement.node and not (own.new or own.rewrite)
        if is_removal and statement.changes_in_place and own.part in self._proved:
            return 0  # the input was right before that write
        oddness = own.oddness + self._remoteness(statement)
        is_needless = not (own.new or statement.is_switched)
        oddness += (NO_PATCH if own.no_patch else 0) + (REMOVAL if is_needless else 0)
        is_of_a_condition = own.old and statement.is_condition
        oddness += OF_A_CONDITION if is_of_a_condition and not own.no_patch else 0
        return max(oddness, 0) + BYPASS if own.bypasses or self._diverts(own) else oddness

    def _diverts(self, own: Proposal) -> bool:
        """Say whether it edits a variable that decides where a wrong input is written, or when.

        That write may then go to another buffer, or not happen, and still be as wrong.
        """
        edited = own.part.statement
        for write in (part.statement for part in self._proved):
            if write is not edited and write.function is edited.function:
                conditions = (guard.node for guard in write.guards if guard.is_condition)
                nodes = (node for condition in conditions for node in ast.walk(condition))
                tested = (node.id for node in nodes if isinstance(node, ast.Name))
                if any(map(edited.stores, chain(write.changes_in_place, tested))):
                    return True
        return False

    def _queue(
        self, statements: list[Statement], distances: Mapping[Part, float]
    ) -> Iterator[Proposal]:
        """Propose the edits of a statement only when their turn may have come."""

        def distance(part: Part) -> float:
            own = distances.get(part, math.inf)
            return min(own, NEAR + (own - NEAR) / 3, FAR) + self._remoteness(part.statement)

        turn = count()
        pending: list[tuple[float, int, Statement | Proposal]] = sorted(
            (min(map(distance, self._flow.parts(own))), next(turn), own) for own in statements
        )
        while pending:
            was, _, item = heapq.heappop(pending)
            for own in (
                proposals_for(item, self._context) if isinstance(item, Statement) else [item]
            ):
                due = own.oddness + distance(own.part)
                due += sum(self._setbacks[place] for place in _places(own))
                due += SETS_THE_CAUSE if self._context.fit_to_cause(_feeds(own)) >= 0.5 else 0
                due += OF_A_NUMBER if self._clues.wrong and _computes_a_float(own) else 0
                due += OF_A_SIZE if _SIZE.search(own.given_to) and not self._clues.wrong else 0
                if own is item and due <= was:
                    yield own
                else:
                    heapq.heappush(pending, (due, next(turn), own))

    def _named_by_searches(self) -> dict[Part, float]:
        found: dict[Part, float] = {}
        for file in self._execution.files:
            for start in self._clues.starts:
                is_there = str(file.path).endswith(f"/{start.file}")
                if is_there and (statement := file.at_line.get(start.line)) and statement.scopes:
                    part = Part(statement)
                    found[part] = min(found.get(part, math.inf), start.distance)
        return found

    def _by_names(self, part: Part) -> Iterator[float]:
        statement = part.statement
        if statement.steps:
            yield self._clues.batch_code
        if (fit := self._context.fit_to_cause(part.keyword or statement.given_to)) >= ALIKE:
            yield NAMED_AS_THE_CAUSE + 1 - fit
        if self._clues.weights and ".state_dict()" in statement.file.text(statement.node):
            yield SUSPECT_ADAPTER
        if statement.adapts:
            yield SUSPECT_ADAPTER if self._clues.weights else ADAPTER
            nodes = (node for own in (statement, *statement.guards) for node in ast.walk(own.node))
            texts = (str(node.value) for node in nodes if isinstance(node, ast.Constant))
            if any(name in text for text in texts for name in self._clues.modules):
                yield NAMES_THE_WEIGHT + (0 if self._clues.weights else 1)

    def _remoteness(self, statement: Statement) -> float:
        if statement.file.is_own or not self._has_port:
            return 0
        return IN_MAX if "architectures" in statement.file.path.parts else IN_A_SHARED_LAYER


def _places(own: Proposal) -> tuple[object, ...]:
    return own.node, own.part, own.part.statement, (not own.values and own.names) or own


def _feeds(own: Proposal) -> str:
    """Name what gets the value, or the formula that it is a term of."""
    is_a_term = isinstance(own.node, ast.BinOp | ast.Constant)
    return own.given_to or (own.part.keyword or own.part.statement.given_to) * is_a_term


def _computes_a_float(own: Proposal) -> bool:
    node, scope = own.node, own.part.statement.scopes[0]
    return isinstance(node, ast.BinOp | ast.Call) and type(value_of(node, scope)) is float


def proposals_for(statement: Statement, context: Context) -> Iterator[Proposal]:
    for own in expressions(statement):
        found: Iterator[Proposal] = chain(
            other_values(own, context),
            other_choices(own, context),
            other_keywords(own, context),
            other_structure(own),
        )
        if context.clues.right and holds_a_wrong_number(own.part, context):
            found = (weighed_by_its_result(proposal, context) for proposal in found)
        for proposal in found:
            is_size = own.is_a_size and kind_of(own.values[0]) not in TENSORS
            if is_size or statement.is_default or _LAYOUT.search(proposal.given_to):
                yield replace(proposal, oddness=proposal.oddness + SELDOM_MEANT)
            else:
                yield proposal
    yield from of_statement(statement)
    yield from missing_steps(statement, context)
