"""Matches the candidate's taps to the reference's, and says which site computed each."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby, takewhile

from maxparity.compare.match.matching import Identify, Matcher, is_within
from maxparity.records.sites import Match, Point, Site, module_of
from maxparity.records.taps import LOGITS, Tap
from maxparity.store.dumps.sampling import PROJECTIONS, projections_of
from maxparity.store.dumps.tensors import Array, Dump

# Parity needs the logits and this share of the reference's sublayers.
LEAST_COVERAGE = 0.9


@dataclass(frozen=True)
class Alignment:
    points: list[Point]  # in the order in which the reference reaches them
    names: dict[str, str]  # reference tap -> the candidate's tap of that name
    sources: dict[str, str]  # coarse reference tap -> any of the candidate's that holds its value
    token_ids: Point | None  # the ids that reached the embedding
    sublayers: int
    unmatched: list[str]
    has_logits: bool  # then the last point holds them
    matches: list[Match]
    routing: dict[str, str]  # a module that routes -> the candidate's tap of the chosen experts

    @property
    def covered(self) -> bool:
        return self.has_logits and len(self.unmatched) <= (1 - LEAST_COVERAGE) * self.sublayers


class CandidateRows:
    """The candidate's dump, read by point."""

    def __init__(self, dump: Dump) -> None:
        self.dump = dump
        self.routing: Mapping[str, str] = {}
        self.vocabulary = 0  # the reference's logits

    def chosen_experts(self, probe: str) -> dict[str, Array]:
        taps = self.routing.items()
        return {site: self.dump.read(probe, tap) for site, tap in taps if self.dump.has(probe, tap)}

    def read(self, probe: str, point: Point) -> Array | None:
        """Return the probe's last rows, usually all of them, or None if the tap gave none."""
        if not self.dump.has(probe, point.source):
            return None
        rows = self.dump.read(probe, point.source)
        return rows[:, point.first_column : point.first_column + point.width]

    def projections(self, probe: str, point: Point) -> Array | None:
        """Return those of the rows before the ones that `read` gives, if there are any."""
        if not self.dump.has(projections_of(probe), point.source):
            return None
        found = self.dump.read(projections_of(probe), point.source)
        if point.width == self.dump.slot(probe, point.source).width:
            return found[:, -PROJECTIONS:]
        is_padded = found.shape[1] > PROJECTIONS and point.width == self.vocabulary
        return found[:, :PROJECTIONS] if is_padded else None


def align(
    reference: Dump,
    sites: Mapping[str, Site],
    candidate: Dump,
    identify: Identify = dict,
    given: Mapping[str, str] | None = None,
) -> Alignment:
    # Of the probes that were stored whole, the longest is the least likely to mislead by shape.
    slots = [reference.slot(p, LOGITS) for p in reference.probes if p in candidate.probes]
    probe = max(slots, key=lambda slot: (not slot.start, slot.rows)).probe
    matcher = Matcher(reference, sites, candidate, probe, identify)
    names = matcher.run(given or {})
    points: list[Point] = []
    token_ids = None
    held: dict[str, str] = {}
    unchecked: list[str] = []  # modules that ran since the last point
    matched: set[str] = set()
    vocabulary = reference.slot(probe, LOGITS).width

    def rows_of(source: str) -> int:
        return candidate.slot(probe, source).rows

    def source_of(tap: str) -> str | None:
        """A tap counts only if the candidate gave it on every probe."""
        if tap not in names:
            return None
        expected, actual = reference.slot(probe, tap), candidate.slot(probe, names[tap])
        padded = expected.width == vocabulary and actual.width > vocabulary
        fits = expected.dtype == actual.dtype and (expected.width == actual.width or padded)
        owners = (p for p in reference.probes if reference.has(p, tap))
        return names[tap] if fits and all(candidate.has(p, names[tap]) for p in owners) else None

    # Consecutive taps with equal content are one tensor under several names. Any of those
    # names on the candidate's side will do, so a module that it lacks is still checked.
    for _, group in groupby(reference.taps(probe), lambda tap: reference.slot(probe, tap).sha256):
        taps = list(group)
        slot = reference.slot(probe, taps[0])
        sources = [source_of(tap) for tap in taps]
        sources[0] = sources[0] or next(filter(None, sources), None)
        if slot.dtype != "float32":
            if sources[0] and not points and token_ids is None:
                site = module_of(taps[0])
                token_ids = Point(tap=taps[0], source=sources[0], width=slot.width, site=site)
            continue
        content = latest = None
        for tap, source in zip(taps, sources, strict=True):
            if latest := source or latest:
                held[tap] = latest
            if sources[0] and Tap.parse(tap).role == "out":
                matched.add(module_of(tap))
            if source is None:
                if Tap.parse(tap).role == "out" and not sources[0]:
                    unchecked.append(module_of(tap))
            elif content != (content := candidate.slot(probe, source).sha256):
                site, glue = _owner(tap, unchecked, points, sites)
                # The choice of the last token is part of what follows it, not of the last block.
                if (
                    glue
                    and points
                    and _enters_outer(tap, sites)
                    and rows_of(source) == 1 < rows_of(points[-1].source)
                ):
                    site = module_of(tap)
                untapped = [
                    n for n in unchecked if _is_sublayer(sites[n]) and not is_within(n, site)
                ]
                point = Point(
                    tap=tap,
                    source=source,
                    width=slot.width,
                    site=site,
                    glue=glue,
                    untapped=untapped,
                )
                points.append(point)
                unchecked = []

    # A module that only another probe calls has no point, so it is unmatched.
    called = dict.fromkeys(
        module_of(t) for t in (*reference.taps(probe), *reference.taps()) if t != LOGITS
    )
    wanted = [name for name in called if _is_sublayer(sites[name])]
    unmatched = [name for name in wanted if name not in matched]
    return Alignment(
        points,
        names,
        held,
        token_ids,
        len(wanted),
        unmatched,
        bool(source_of(LOGITS)),
        [matcher.matches[name] for name in called if name in matcher.matches],
        matcher.routing(),
    )


def _enters_outer(tap: str, sites: Mapping[str, Site]) -> bool:
    return Tap.parse(tap).role == "in" and sites[module_of(tap)].level == "outer"


def _is_sublayer(site: Site) -> bool:
    return site.has_weights and site.level != "block"


def _owner(
    tap: str, unchecked: list[str], points: list[Point], sites: Mapping[str, Site]
) -> tuple[str, bool]:
    """Name the smallest site that holds everything computed since the previous point."""
    site = sites.get(module_of(tap))
    owners, glue = list(unchecked), True
    if site and Tap.parse(tap).role == "out":
        owners.append(site.name)
        glue = site.level == "block"
    elif site and site.parent:
        owners.append(site.parent)
    if not owners:
        # Glue outside any block, such as an embedding or logit scale, goes with what it scales.
        return (points[-1].site if points else module_of(tap) or LOGITS), True
    levels = zip(*(owner.split(".") for owner in owners), strict=False)
    shared = ".".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
    return (shared if shared in sites else owners[-1]), glue and not unchecked
