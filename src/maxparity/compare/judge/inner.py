"""Points inside a sublayer, which narrow a fault down once the sublayer is known to have one."""

from collections.abc import Mapping

from maxparity.compare.match.fused import FUSED
from maxparity.compare.match.sides import Sides
from maxparity.records.sites import Point
from maxparity.records.taps import Tap, input_of, output_of


def inner_points(sublayer: str, sides: Sides, widths: Mapping[str, int]) -> list[Point]:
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
