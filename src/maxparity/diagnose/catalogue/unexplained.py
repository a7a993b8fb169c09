"""Says as much as can be said of the faults that no known mistake explains."""

from collections.abc import Iterator, Mapping

from torch import Tensor

from maxparity.compare.judge.local import judge
from maxparity.compare.match.fused import FUSED
from maxparity.compare.match.matching import is_within
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.floor import LOCAL_RULES
from maxparity.diagnose.catalogue.error_patterns import error_pattern
from maxparity.diagnose.catalogue.faulty_modules import FaultyModules, severity
from maxparity.diagnose.catalogue.mistake import Symptom
from maxparity.diagnose.skipping import Skipped
from maxparity.records.evidence.catalogue import BoundWeights, Unexplained
from maxparity.records.evidence.hypothesis import Hypothesis, Observation, Search
from maxparity.records.results import Local
from maxparity.records.sites import Point, family
from maxparity.records.taps import Tap, input_of, output_of
from maxparity.reference.replay.isolated import Replay

_CAUSES = {Symptom.VALUES: "unknown", Symptom.CHOICE: "routing", Symptom.NON_FINITE: "non_finite"}


def unexplained(
    faults: list[Local], modules: FaultyModules, sides: Sides, replay: Replay, skipped: Skipped
) -> Iterator[Hypothesis]:
    """Of the faults that are alike, only the clearest has its error described."""
    sites = _narrowed_sites(faults, sides, replay)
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


def _narrowed_sites(faults: list[Local], sides: Sides, replay: Replay) -> dict[str, str]:
    """Give each fault's site by its tap: a child of its sublayer, if that alone fails a replay.

    When several points inside fail, some may only be another layout, so the sublayer stands.
    """
    sites = {fault.tap: fault.site for fault in faults}
    if not (sublayers := [fault for fault in faults if _is_sublayer(fault, sides)]):
        return sites
    widths: dict[str, int] = {}

    def note_width(tap: str, rows: Tensor) -> None:
        widths[tap] = rows.shape[1]

    runner = replay.runner
    runner.run(replay.probes[0].ids, replay.arithmetic, runner.structure.modules, note_width)
    inside = {f.tap: _inner_points(f.site, sides, widths) for f in sublayers}
    finer = [point for points in inside.values() for point in points]
    if not finer:
        return sites
    points = [*sides.alignment.points, *finer]
    whole = [probe for probe in replay.probes if not probe.is_brief]  # others lack the finer taps
    measured = [measurement for probe in whole for measurement in replay.of_probe(probe, points)]
    judged = judge(points, measured, LOCAL_RULES[replay.arithmetic])
    failing = {j.local.tap: j.local for j in judged if j.local.state in ("fault", "non_finite")}
    for tap, inner in inside.items():
        taps = [tap, *(point.tap for point in inner)]
        if len(failed := {failing[own].site for own in taps if own in failing}) == 1:
            sites[tap] = failed.pop()
    return sites


def _is_sublayer(fault: Local, sides: Sides) -> bool:
    return (
        not (fault.glue or fault.role == "ids")
        and sides.reference.sites[fault.site].level != "block"
    )


def _inner_points(sublayer: str, sides: Sides, widths: Mapping[str, int]) -> list[Point]:
    """Match the taps of the sublayer's children. `widths` holds the reference's, by tap."""
    dump, names = sides.candidate.dump, sides.alignment.names
    probe = sides.reference.tensors.probes[0]
    sites = sides.reference.sites.values()
    children = [site.name for site in sites if site.parent == sublayer and site.has_weights]
    points = {}
    for child in children:
        for tap, site in ((input_of(child), sublayer), (output_of(child), child)):
            if tap in names and tap in widths and dump.has(probe, names[tap]):
                slot = dump.slot(probe, names[tap])
                if slot.width == widths[tap] and slot.dtype == "float32":
                    points[tap] = Point(tap=tap, source=names[tap], width=slot.width, site=site)
    for fused, parts in FUSED.items():
        source = names.get(output_of(f"{sublayer}.{fused}"))
        taps = [output_of(f"{sublayer}.{part}") for part in parts]
        if source is None or not dump.has(probe, source) or not all(tap in widths for tap in taps):
            continue
        if dump.slot(probe, source).width == sum(widths[tap] for tap in taps):
            column = 0
            for tap in taps:
                site = Tap.parse(tap).site
                points[tap] = Point(
                    tap=tap, source=source, first_column=column, width=widths[tap], site=site
                )
                column += widths[tap]
    return list(points.values())
