"""Tries small edits, the likeliest first, until one mends a fault. Then it looks for a better."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from maxparity.candidate.traced.editing import Editor, modules_of
from maxparity.candidate.traced.runner import TracedModel
from maxparity.candidate.traced.tracing.sources import Sources
from maxparity.diagnose import budget
from maxparity.diagnose.edits.mends import mend_of, source_of
from maxparity.diagnose.edits.ordering import (
    NO_BUILD,
    NO_EFFECT,
    NO_GOOD,
    STILL_NOT_FINITE,
    Ordering,
)
from maxparity.diagnose.edits.proposing.proposals import AS_PLAIN, SLIP, Proposal
from maxparity.diagnose.edits.trials import Load, Test, Trials
from maxparity.diagnose.edits.watching.execution import Execution
from maxparity.diagnose.edits.watching.scopes import SMALL, is_number
from maxparity.diagnose.edits.watching.statements import is_of_a_model
from maxparity.records.diagnosis import Clues, EditSearch
from maxparity.records.evidence.edits import NoPatch, TextEdit
from maxparity.records.plan import Port

OTHER_PATH = 1.2  # added to that of an edit with which some function no longer runs
LOOSE = 3  # added to the oddness of a value for which another would do
KEEPS_STATE = 0.5  # the distance of the batch code from a fault that needs earlier requests

_log = logging.getLogger(__name__)


def search(
    load: Load,
    test: Test,
    thorough: Test,
    clues: Clues,
    port: Port | None,
    scratch: Path,
    seconds: float,
    shorter: Load | None = None,
) -> EditSearch:
    """An edit must pass `test`, which is quick, and then `thorough`.

    `shorter` loads the model's first layers. The trials use it if it shows the very same error.
    """
    is_own = Sources(port).is_own
    execution = Execution(is_own, lambda: modules_of(port).values())
    with execution.watching(), load() as model:
        execution.is_built = True
        needs_more = False
        if (error := test(model)) <= 1:  # the fault may need more to have run before it
            error = thorough(model)
            needs_more = test(model) > 1
            test = thorough = partial(_in_turn, test, thorough)
    if needs_more:
        clues = clues.model_copy(update={"batch_code": KEEPS_STATE})
    editor = Editor(port)
    every = (Trials(own, editor, scratch) for own in (shorter, load) if own)
    repeating = (own for own in every if math.isclose(own.unedited(test), error, rel_tol=1e-3))
    # With no error, any edit would seem to mend it. With another each time, any might.
    if error <= 1 or (trials := next(repeating, None)) is None:
        return EditSearch(needs_earlier_requests=needs_more)
    ordering, started = Ordering(execution, clues, bool(port)), time.monotonic()
    trying = _Trying(trials, test, thorough, ordering, is_own, set(clues.refused))
    proposals = ordering.from_the_fault()
    found = list(islice(trying.mending(proposals, seconds), 1))
    taken = time.monotonic() - started
    if found:
        better = _better_than(found[0], proposals, ordering)
        found += trying.mending(better, max(budget.BETTER_SECONDS, (seconds - taken) / 2))
        found = ordering.best_first(found)
    end = ordering.loose_end()
    # To turn a condition only goes round a branch in which a step is missing.
    guards = end.guards if end else ()
    found = [own for own in found if not (own.no_patch and own.part.statement in guards)]
    best = [own for mending in found for own in (mending, *_next_to(mending))][: budget.PROOFS]
    return EditSearch(
        mends=[mend_of(own, found, port) for own in best],
        trials=len(trials),
        seconds=taken,
        is_exhausted=not found and taken < seconds,
        needs_earlier_requests=needs_more,
        loose_end=source_of(end, end.node.lineno, port) if end else None,
    )


def _in_turn(first: Test, second: Test, model: TracedModel) -> float:
    return second(model) if (error := first(model)) <= 1 else error


def _next_to(own: Proposal) -> list[Proposal]:
    """Of many reads of one value, only a few are worth a proof."""
    named = [other for other in own.others if other.is_named]
    rest = [other for other in own.others if not other.is_named]
    return named + (rest[:1] if own.names else [other for other in rest if other.reads_spare])


def _better_than(
    first: Proposal, rest: Iterator[Proposal], ordering: Ordering
) -> Iterator[Proposal]:
    """The same value may be wrong earlier, and a step may be one too many."""
    own_preference = ordering.preference(first)
    near = partial(ordering.around, first, budget.BETTER_DISTANCE)
    is_cut_off = ordering.slips_behind(first)

    def may_be_better(own: Proposal) -> bool:
        slack = AS_PLAIN if own.part.statement.order < first.part.statement.order else 0
        return ordering.preference(own) < own_preference + slack or is_cut_off(own)

    if not first.old:  # the same step may belong earlier
        yield from filter(may_be_better, filter(first.hands_on, near()))
    yield from islice(filter(may_be_better, near()), budget.BETTER_TRIALS)
    if own_preference > SLIP:  # it may only make up for the mistake
        yield from filter(may_be_better, islice(rest, budget.FURTHER_PROPOSALS))


@dataclass
class _Trying:
    trials: Trials
    test: Test
    thorough: Test
    ordering: Ordering
    is_own: Callable[[str], bool]
    tried: set[TextEdit]

    def mending(self, proposals: Iterator[Proposal], seconds: float) -> Iterator[Proposal]:
        deadline = time.monotonic() + seconds
        for own in proposals:
            if time.monotonic() > deadline:
                return
            if not (edit := own.edit) or edit in self.tried:
                continue
            self.tried.add(edit)
            error = self.trials.error(edit, self.test)
            _log.info("An edit at %s leaves an error of %.3g limits", _where(own), error)
            if math.isnan(error):
                self.ordering.set_back(own, NO_BUILD)
            elif error == self.trials.own_error:
                self.ordering.set_back(own, STILL_NOT_FINITE if math.isinf(error) else NO_EFFECT)
            elif error <= 1 and (weighed := self._weighed(own, edit)):
                yield weighed
            else:
                self.ordering.set_back(own, NO_GOOD)

    def _weighed(self, own: Proposal, edit: TextEdit) -> Proposal | None:
        """An edit may pass by going round the fault, and leave it where it is."""
        after = self.trials.functions_run(edit, self.test)
        called = {callee.name for callee in own.part.statement.callees}  # a stray step may go
        lost = {(file, name) for file, name in self._functions - after if _last(name) not in called}
        # To have MAX's method run in place of the port's own is no mending of the port.
        overrides = {_last(name) for file, name in lost if self.is_own(file)}
        if any(_last(name) in overrides for file, name in after if is_of_a_model(file)):
            return None
        if not self.trials.run(edit, self.thorough) <= 1:
            return None
        if self._is_loose(own):
            return replace(
                own, oddness=own.oddness + LOOSE, no_patch=NoPatch.LOOSE_VALUE, others=[]
            )
        oddness = own.oddness + (OTHER_PATH if lost else 0)
        skips = own.skips_a_function or bool(overrides)
        return replace(own, oddness=oddness, skips_a_function=skips)

    @cached_property
    def _functions(self) -> set[tuple[str, str]]:
        """Those of the port and of MAX's layers that run with no edit, without the nameless."""
        found = self.trials.functions_run(None, self.test)
        of_models = (own for own in found if self.is_own(own[0]) or is_of_a_model(own[0]))
        return {(file, name) for file, name in of_models if not name.endswith(">")}

    def _is_loose(self, own: Proposal) -> bool:
        """A high enough bound turns a stray clamp off, on these probes."""
        value = own.values[0] if own.values else None
        if not (own.rewrite and own.new and value and is_number(value)) or own.is_named:
            return False
        if isinstance(value, int) and abs(value) <= SMALL:
            return False
        other = repr(value * 1.5 if isinstance(value, float) else value + 1)
        edit = replace(own, rewrite=partial(own.rewrite, text=other)).edit
        return edit is not None and self.trials.error(edit, self.test) <= 1


def _last(qualified: str) -> str:
    return qualified.rpartition(".")[2]


def _where(own: Proposal) -> str:
    return f"{own.part.statement.file.path.name}:{own.part.statement.node.lineno}"
