"""Chooses the modules that both sides record, for the findings that no cause explains."""

from collections.abc import Iterator
from itertools import chain, zip_longest

from maxparity.compare.match.matching import is_within
from maxparity.compare.match.sides import Sides
from maxparity.records.plan import Sizes
from maxparity.records.results import Local
from maxparity.records.sites import module_of
from maxparity.records.tape import Wanted
from maxparity.records.taps import LOGITS, Role, Tap, input_of, output_of
from maxparity.records.verdict import Finding

MOST_BYTES = 4 << 30  # of the candidate's tapes, which lie in the store while the stage runs
HEADS = 32  # for an estimate of the attention scores


def modules_of(finding: Finding, faults: list[Local], sides: Sides) -> dict[str, Local]:
    """Return the modules to search for a finding, if its cause may be an operation."""
    is_open = finding.status == "unexplained" and finding.cause in ("unknown", "routing")
    # Inside a sublayer, a scale before a norm gives just what another epsilon does.
    may_be_a_scale = finding.cause == "norm_epsilon" and any(
        site.parent in finding.sites for site in sides.reference.sites.values()
    )
    # A weight that the audit cannot read may be only a layout, beside another fault.
    may_be_a_layout = (finding.cause, finding.status) == ("weight_values", "suspected")
    return (
        holders_of(finding, faults, sides) if is_open or may_be_a_scale or may_be_a_layout else {}
    )


def holders_of(finding: Finding, faults: list[Local], sides: Sides) -> dict[str, Local]:
    """Return the modules that hold a finding's sites, each with its fault, the clearest first."""
    points, found = {point.tap: point for point in sides.replayed}, dict[str, Local]()
    sites = sides.reference.sites
    for fault in sorted(faults, key=lambda fault: -fault.error / (fault.limit or 1)):
        # A block's own fault lies in its sums, or in a module of it that has no tap.
        is_own = fault.glue or (fault.site in sites and sites[fault.site].level == "block")
        module = fault.site if is_own else module_of(fault.tap)
        is_its = (fault.role == "ids") == (finding.cause == "routing") and (
            fault.site in finding.sites
            if is_own
            else any(is_within(site, module) for site in finding.sites)
        )
        if not (is_its and module in sites and fault.tap in points):
            continue
        if sites[module].level == "sublayer" and input_of(module) not in sides.alignment.sources:
            module, is_own = sites[module].parent or module, True  # the candidate may never call it
        # A block is recorded whole, so it can be searched only if its other sublayers are right.
        others = (f for f in faults if f.site not in (module, fault.site) and not f.glue)
        is_plain = Tap.parse(fault.tap).step == 1 and not points[fault.tap].untapped
        is_block = sites[module].level == "block"
        is_mixed = is_block and any(is_within(other.site, module) for other in others)
        if is_plain and is_own == is_block and not is_mixed:
            found.setdefault(module, fault)
    return found


def choose(
    findings: list[Finding], faults: list[Local], sides: Sides, sizes: Sizes
) -> list[Wanted]:
    """Take each finding's modules in turn, for as long as there is room."""
    by_finding = [modules_of(finding, faults, sides) for finding in findings]
    modules = dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*by_finding))))
    dump = sides.reference.tensors
    lengths = [dump.slot(probe, dump.taps(probe)[0]).rows for probe in dump.probes]
    each = 4 * sum(
        n * (30 * sizes.hidden + 6 * sizes.intermediate + 5 * HEADS * n) for n in lengths
    )
    count = max(MOST_BYTES // each, sum(map(bool, by_finding)))
    return [wanted for module in list(modules)[:count] for wanted in wanted_of(module, sides)]


def wanted_of(module: str, sides: Sides) -> Iterator[Wanted]:
    sources, dump = sides.alignment.sources, sides.candidate.dump
    taps: dict[Role, str] = {"in": input_of(module), "out": output_of(module)}
    ends = {role: sources[tap] for role, tap in taps.items() if tap in sources}
    # A head that is no module ends only in the logits, which no tap gives to a recording.
    is_tapped = len(ends) == len(taps) and LOGITS not in ends.values()
    if is_tapped and dump.slot(dump.probes[0], ends["in"]).dtype == "float32":
        routing = sides.alignment.routing
        for site in (site for site in routing if is_within(site, module)):
            ends["ids"] = routing[site]
        inside = [p.tap for p in sides.replayed if is_within(module_of(p.tap), module)]
        yield Wanted(site=module, taps=[tap for tap in inside if tap != taps["in"]], ends=ends)
