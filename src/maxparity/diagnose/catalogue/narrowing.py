"""Looks inside a faulty sublayer, with the finer taps."""

from collections.abc import Mapping

from torch import Tensor

from maxparity.compare.judge.local import judge
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.floor import LOCAL_RULES
from maxparity.records.results import FAULTY, Local
from maxparity.records.sites import FUSED, Point
from maxparity.records.taps import Tap, input_of, output_of
from maxparity.reference.replay.isolated import Replay


def narrowed_sites(faults: list[Local], sides: Sides, replay: Replay) -> dict[str, str]:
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
    failing = {j.local.tap: j.local for j in judged if j.local.state in FAULTY}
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
