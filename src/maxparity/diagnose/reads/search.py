"""Looks for the cause of a fault in how the traced graph reads the site's weights.

The graph shows what is read. The reference, replayed with its weights as they are read, proves it.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from maxparity.diagnose.catalogue.causes.weights import bind
from maxparity.diagnose.catalogue.faulty_modules import FaultyModules
from maxparity.diagnose.catalogue.mistake import Guess, Mistake
from maxparity.diagnose.catalogue.module_replay import ModuleReplay
from maxparity.diagnose.catalogue.token_errors import TokenErrors, measured_hypothesis
from maxparity.diagnose.faulty_run import FaultyRun
from maxparity.diagnose.lines import Lines
from maxparity.diagnose.reads.places import Misreading, ModuleWeights
from maxparity.diagnose.reads.splits import Splits
from maxparity.diagnose.reads.unread import Unread
from maxparity.records.evidence.catalogue import KnownMistake
from maxparity.records.evidence.hypothesis import Basis, Hypothesis, Line, Observation, Search
from maxparity.records.evidence.weights import DeviceShares, NeverRead, WrongSplit
from maxparity.records.results import Local
from maxparity.records.sites import family
from maxparity.records.taps import output_of


def search_reads(run: FaultyRun, catalogued: Sequence[Hypothesis]) -> list[Hypothesis]:
    if not (run.is_traced and run.lines):
        return []
    search, found = _ReadSearch(run, run.lines), list[Hypothesis]()
    for fault in run.exact_faults.values():
        with run.skipped.if_it_raises("the reads of its weights", fault.site):
            if fault.glue:
                found += search.in_a_sum(fault, [h for h in catalogued if h.tap == fault.tap])
            elif fault.role == "out":
                found += search.in_a_module(fault)
    return found


class _ReadSearch:
    def __init__(self, run: FaultyRun, lines: Lines) -> None:
        self._run, self._lines, self._cones = run, lines, lines.cones

    def in_a_module(self, fault: Local) -> Iterator[Hypothesis]:
        run, weights = self._run, self._weights(fault.site)
        unread = Unread(self._cones, fault.tap, fault.site, run.sides)
        # Scales that nothing reads are a fault, whatever else is. A split may only be a layout.
        if unscaled := unread.scales(weights, run.replay.runner.quantisation):
            yield self._replayed(fault, weights, unscaled)
            return
        if splits := self._splits(fault.tap, weights):
            tried = (self._replayed(fault, weights, own) for own in splits.misreadings())
            if proved := next((found for found in tried if found.proof), None):
                yield proved
                return
        seen: list[Observation] = []
        if unread.names:
            seen.append(NeverRead(weights=tuple(map(family, unread.names))))
        if splits and (shares := splits.shares()):
            seen.append(DeviceShares(shares=shares))
        if seen:
            yield Hypothesis(tap=fault.tap, observations=seen)

    def in_a_sum(self, fault: Local, catalogued: list[Hypothesis]) -> Iterator[Hypothesis]:
        """Where devices add up whole copies of a sublayer's output, its block has a multiple of it.

        The catalogue has fitted that factor, and so proved it. The graph says where it comes from.
        """
        for known, claim in ((h, h.claim) for h in catalogued if isinstance(h.claim, KnownMistake)):
            factors = [
                (fit.candidate or 0) / fit.reference for fit in claim.fitted if fit.reference
            ]
            for site, copies in self._summed_sublayers(fault.site) if len(factors) == 1 else ():
                if isinstance(copies.claim, WrongSplit) and factors == [len(copies.claim.shares)]:
                    seen = {"reproduction": claim.reproduction}
                    added = {"claim": copies.claim.model_copy(update=seen), "proof": known.proof}
                    yield self._hypothesis(fault.tap, site, copies).model_copy(update=added)
                    return

    def _summed_sublayers(self, block: str) -> Iterator[tuple[str, Misreading]]:
        for site in (s.name for s in self._run.sides.reference.sites.values() if s.parent == block):
            splits = self._splits(output_of(site), self._weights(site))
            if splits and not splits.shares():
                yield from ((site, copies) for copies in splits.summed_copies())

    def _weights(self, site: str) -> ModuleWeights:
        module = self._run.replay.runner.structure.modules[site]
        return ModuleWeights(site, module, self._run.sides)

    def _splits(self, tap: str, weights: ModuleWeights) -> Splits | None:
        is_split = len({gpu for op in self._cones[tap] for gpu in op.gpus}) > 1
        has_weights = self._run.sides.reference.sites[weights.site].has_weights
        return (
            Splits(self._cones, tap, weights, self._run.config)
            if is_split and has_weights
            else None
        )

    @cached_property
    def _modules(self) -> FaultyModules:
        run = self._run
        faults = list(run.exact_faults.values())
        return FaultyModules(faults, run.probes_by_tap, run.sides, run.replay, [])

    def _replayed(self, fault: Local, weights: ModuleWeights, own: Misreading) -> Hypothesis:
        """It has a proof only if the reference then reproduces the candidate."""
        changes = [weights.changed(values) for values in own.values]
        names = tuple(f"{fault.site}.{name}" for name in changes[0])
        claim = own.claim.model_copy(update={"weights": names})
        found = self._hypothesis(fault.tap, fault.site, own).model_copy(update={"claim": claim})
        if not self._modules.can_replay(fault):
            return found
        replay = self._modules.replay(fault)
        mistakes = (Mistake(claim.cause, "", "", "", partial(bind, new)) for new in changes)
        after = _best_by_probe(replay, [replay.judge([Guess(mistake)]) for mistake in mistakes])
        if not after.passes:
            return found
        measured = measured_hypothesis(fault.tap, fault.site, claim, replay.judge([]), after, False)
        return measured.model_copy(update={"search": Search.CHECK, "lines": found.lines})

    def _hypothesis(self, tap: str, site: str, own: Misreading) -> Hypothesis:
        line = Line(source=self._lines.source_of(own.op), basis=Basis.HOLDS)
        return Hypothesis(tap=tap, sites=[site], claim=own.claim, lines=[line])


def _best_by_probe(replay: ModuleReplay, judged: list[TokenErrors]) -> TokenErrors:
    """Give each probe the errors of the one replay that fits it best."""
    by_probe = replay.by_example(np.arange(len(judged[0].error)))
    best = [(min(judged, key=lambda own: own.in_limits[rows].max()), rows) for rows in by_probe]
    error = np.concatenate([own.error[rows] for own, rows in best])
    limit = np.concatenate([own.limit[rows] for own, rows in best])
    return TokenErrors(error, limit, judged[0].held_out)
