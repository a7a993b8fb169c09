"""The catalogue as a search: at each faulty tap, the known mistakes that reproduce the fault."""

from collections import defaultdict
from collections.abc import Mapping

from maxparity.compare.match.matching import is_within
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.figures import Figures
from maxparity.diagnose.catalogue.causes.shared_input import explain_sequence
from maxparity.diagnose.catalogue.causes.wiring import explain_sums
from maxparity.diagnose.catalogue.error_patterns import error_pattern
from maxparity.diagnose.catalogue.faulty_modules import FaultyModules
from maxparity.diagnose.catalogue.mistake import Symptom, WeightDifference
from maxparity.diagnose.catalogue.module_search import ModuleSearch
from maxparity.diagnose.catalogue.narrowing import narrowed_sites
from maxparity.diagnose.catalogue.reference_lines import glue_lines
from maxparity.diagnose.skipping import Skipped
from maxparity.diagnose.weights.audit import Audit
from maxparity.records.diagnosis import AuditRow
from maxparity.records.evidence.catalogue import (
    BoundWeights,
    KnownMistake,
    RepeatedCalls,
    Unexplained,
)
from maxparity.records.evidence.hypothesis import Doubt, Hypothesis, Observation, Reason, Search
from maxparity.records.results import Local
from maxparity.records.sites import family
from maxparity.records.taps import LOGITS, Tap
from maxparity.records.verdict import Source
from maxparity.reference.replay.isolated import Replay

ByTap = dict[str, list[Hypothesis]]
_UNEXPLAINED = {
    Symptom.VALUES: "unknown",
    Symptom.CHOICE: "routing",
    Symptom.NON_FINITE: "non_finite",
}


def search_catalogue(
    faults: list[Local],
    probes_by_tap: Mapping[str, set[str]],
    sides: Sides,
    replay: Replay,
    differences: list[WeightDifference],
    figures: Figures,
    skipped: Skipped,
) -> list[Hypothesis]:
    """Give a hypothesis for each fault and mistake, or one that the fault is unexplained.

    `probes_by_tap` holds the probes in which no earlier value was non-finite. `differences` are
    those that the audit found in the weights.
    """
    search = _CatalogueSearch(faults, probes_by_tap, sides, replay, differences, figures, skipped)
    found = search.in_modules() | search.in_glue()
    found |= search.unexplained([fault for fault in faults if not found.get(fault.tap)])
    lines = search.reference_lines()
    return [search.completed(h, fault, lines) for fault in faults for h in found[fault.tap]]


def audit_rows(
    audit: Audit, differences: list[WeightDifference], faults: list[Local], sides: Sides
) -> list[AuditRow]:
    untapped = _untapped(sides)
    faulty = [site for f in faults if not f.glue for site in (f.site, *untapped[f.tap])]
    return [
        AuditRow(
            weight=difference.weight,
            difference=difference.does_to("it"),
            unused=not audit.is_used(difference.weight),
            at_fault=any(is_within(difference.weight, site) for site in faulty),
        )
        for difference in differences
    ]


class _CatalogueSearch:
    def __init__(
        self,
        faults: list[Local],
        probes: Mapping[str, set[str]],
        sides: Sides,
        replay: Replay,
        differences: list[WeightDifference],
        figures: Figures,
        skipped: Skipped,
    ) -> None:
        self._faults, self._probes, self._sides, self._replay = faults, probes, sides, replay
        self._differences, self._figures, self._skipped = differences, figures, skipped
        self._modules = FaultyModules(faults, sides, replay, differences)
        self._untapped = _untapped(sides)

    def in_modules(self) -> ByTap:
        """Start with the clearest faults. Try the rest again if something was learnt after them."""
        locate = self._modules.calls.locate
        search = ModuleSearch(self._differences, self._figures, self._skipped, locate)
        faults = sorted(filter(self._modules.can_replay, self._faults), key=_severity, reverse=True)
        found: ByTap = {}
        tried_at: dict[str, int] = {}
        for fault in (*faults, *faults):
            if not found.get(fault.tap) and tried_at.get(fault.tap) != search.learnt:
                tried_at[fault.tap] = search.learnt
                with self._skipped.if_it_raises("every cause", fault.site):
                    replay = self._modules.replay(fault, self._probes[fault.tap])
                    found[fault.tap] = search.explain(fault, replay)
        return {fault.tap: found.get(fault.tap) or search.blame_weights(fault) for fault in faults}

    def in_glue(self) -> ByTap:
        by_site: dict[str, list[Local]] = defaultdict(list)
        for fault in self._faults:
            if fault.glue and fault.state == "fault" and not self._modules.can_replay(fault):
                by_site[fault.site].append(fault)
        found: list[Hypothesis] = []
        modules = self._replay.runner.structure.modules
        for site, faults in by_site.items():
            probes = set.intersection(*(self._probes[fault.tap] for fault in faults))
            with self._skipped.if_it_raises("the causes in wiring", site):
                found += explain_sums(faults, self._sides, probes, self._figures)
                for fault in (fault for fault in faults if fault.role == "in"):
                    found += explain_sequence(fault, self._sides, modules, probes, self._figures)
        return {hypothesis.tap: [hypothesis] for hypothesis in found}  # the later tells more

    def unexplained(self, faults: list[Local]) -> ByTap:
        """Of the faults that are alike, only the clearest has its error described."""
        sites = narrowed_sites(faults, self._sides, self._replay)
        depth = {site: at for at, site in enumerate(self._sides.reference.sites)}
        claims = {fault.tap: self._claim(fault, sites[fault.tap]) for fault in faults}
        found: ByTap = {}
        for fault in faults:
            claim = claims[fault.tap]
            alike = [other for other in faults if claims[other.tap].identity == claim.identity]
            is_clearest = fault is max(alike, key=_severity)
            hypothesis = Hypothesis(
                tap=fault.tap,
                sites=sorted({sites[fault.tap], *claim.untapped}, key=depth.__getitem__),
                search=Search.CATALOGUE,
                claim=claim,
                observations=self._observe(fault, alike) if is_clearest else [],
                clearness=_severity(fault),
            )
            found[fault.tap] = [hypothesis]
        return found

    def _claim(self, fault: Local, site: str) -> Unexplained:
        return Unexplained(
            cause=_UNEXPLAINED[Symptom.of(fault)],
            family=family(site),
            is_glue=fault.glue,
            untapped=self._untapped[fault.tap],
            probe=fault.probe,
            position=fault.position,
            error=fault.error,
            limit=fault.limit,
            bad_tokens=fault.bad_tokens,
            tokens=fault.tokens,
        )

    def _observe(self, fault: Local, alike: list[Local]) -> list[Observation]:
        seen: list[Observation] = []
        if Symptom.of(fault) == Symptom.VALUES and self._modules.can_replay(fault):
            with self._skipped.if_it_raises("the pattern of the error", fault.site):
                replay = self._modules.replay(fault, self._probes[fault.tap])
                seen.append(error_pattern(replay, self._sides))
        sites = [fault.site, *(site for other in alike for site in self._untapped[other.tap])]
        differences = {
            difference.weight: difference.does_to("it")
            for difference in self._differences
            if any(is_within(difference.weight, site) for site in sites)
        }
        if differences or not fault.glue:
            seen.append(BoundWeights(differences=differences))
        return seen

    def reference_lines(self) -> dict[str, Source | None]:
        """Give a site the line of its first faulty value that no module computes."""
        sites = {f.tap: f.site for f in self._faults if f.glue or f.tap == LOGITS}
        lines: dict[str, Source | None] = {}
        if sites:
            ids = min((probe.ids for probe in self._replay.probes), key=len)
            with self._skipped.if_it_raises("the reference's line", next(iter(sites.values()))):
                lines = glue_lines(self._replay.runner, ids, sites, self._modules.calls.locate)
        return {sites[tap]: line for tap, line in reversed(lines.items())}

    def completed(
        self, found: Hypothesis, fault: Local, lines: Mapping[str, Source | None]
    ) -> Hypothesis:
        """Add what does not depend on how the hypothesis was found."""
        site, callers = found.sites[0], self._modules.calls.callers
        call = next((line for module, line in callers.items() if is_within(site, module)), None)
        doubts, observations = list(found.doubts), list(found.observations)
        # A mistake in a module with no tap can pass for one in the next. Only weights tell.
        untapped = self._untapped[fault.tap]
        if untapped and isinstance(found.claim, KnownMistake) and not found.claim.weights:
            doubts.append(Doubt(reason=Reason.UNTAPPED, about=tuple(untapped)))
        if any(Tap.parse(other.tap).step > 1 for other in self._faults):
            observations.append(RepeatedCalls())
        return found.model_copy(
            update={
                "doubts": doubts,
                "observations": observations,
                "reference_source": found.reference_source or lines.get(site) or call,
                "figures": found.figures or ([fault.figure] if fault.figure else []),
            }
        )


def _untapped(sides: Sides) -> dict[str, list[str]]:
    return defaultdict(list, {point.tap: point.untapped for point in sides.alignment.points})


def _severity(fault: Local) -> float:
    return fault.error / fault.limit
