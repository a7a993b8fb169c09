"""Says as much as can be said of the faults that no known mistake explains."""

from collections.abc import Iterator

from maxparity.compare.match.matching import is_within
from maxparity.compare.match.sides import Sides
from maxparity.diagnose.catalogue.error_patterns import error_pattern
from maxparity.diagnose.catalogue.faulty_modules import FaultyModules, severity
from maxparity.diagnose.catalogue.mistake import Symptom
from maxparity.diagnose.catalogue.narrowing import narrowed_sites
from maxparity.diagnose.skipping import Skipped
from maxparity.records.evidence.catalogue import BoundWeights, Unexplained
from maxparity.records.evidence.hypothesis import Hypothesis, Observation, Search
from maxparity.records.results import Local
from maxparity.records.sites import family
from maxparity.reference.replay.isolated import Replay

_CAUSES = {Symptom.VALUES: "unknown", Symptom.CHOICE: "routing", Symptom.NON_FINITE: "non_finite"}


def unexplained(
    faults: list[Local], modules: FaultyModules, sides: Sides, replay: Replay, skipped: Skipped
) -> Iterator[Hypothesis]:
    """Of the faults that are alike, only the clearest has its error described."""
    sites = narrowed_sites(faults, sides, replay)
    depth = {site: at for at, site in enumerate(sides.reference.sites)}
    claims = {f.tap: _claim(f, sites[f.tap], modules.untapped_before(f)) for f in faults}
    for fault in faults:
        claim = claims[fault.tap]
        alike = [other for other in faults if claims[other.tap].identity == claim.identity]
        is_clearest = fault is max(alike, key=severity)
        yield Hypothesis(
            tap=fault.tap,
            sites=sorted({sites[fault.tap], *claim.untapped}, key=depth.__getitem__),
            search=Search.CATALOGUE,
            claim=claim,
            observations=_observe(fault, alike, modules, sides, skipped) if is_clearest else [],
            clearness=severity(fault),
        )


def _claim(fault: Local, site: str, untapped: list[str]) -> Unexplained:
    return Unexplained(
        cause=_CAUSES[Symptom.of(fault)],
        family=family(site),
        is_glue=fault.glue,
        untapped=untapped,
        **fault.model_dump(include={"probe", "position", "error", "limit", "bad_tokens", "tokens"}),
    )


def _observe(
    fault: Local, alike: list[Local], modules: FaultyModules, sides: Sides, skipped: Skipped
) -> list[Observation]:
    seen: list[Observation] = []
    if Symptom.of(fault) == Symptom.VALUES and modules.can_replay(fault):
        with skipped.if_it_raises("the pattern of the error", fault.site):
            seen.append(error_pattern(modules.replay(fault), sides))
    sites = [fault.site, *(site for other in alike for site in modules.untapped_before(other))]
    differences = {
        difference.weight: difference.does_to("it")
        for difference in modules.differences
        if any(is_within(difference.weight, site) for site in sites)
    }
    if differences or not fault.glue:
        seen.append(BoundWeights(differences=differences))
    return seen
