"""Chooses the modules whose operations the candidate is to record."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, zip_longest

from maxparity.compare.match.matching import is_within
from maxparity.diagnose import budget
from maxparity.diagnose.faulty_run import FaultyRun
from maxparity.diagnose.rank import Conclusion
from maxparity.records.results import Local
from maxparity.records.sites import module_of
from maxparity.records.tape import ModuleToRecord
from maxparity.records.taps import LOGITS, Role, Tap, input_of, output_of

HEADS = 32  # for an estimate of the attention scores


def select_modules(
    conclusions: Sequence[Conclusion], run: FaultyRun, probes_by_tap: Mapping[str, str]
) -> list[ModuleToRecord]:
    """Take each open conclusion's modules in turn, for as long as there is room.

    A known cause at one of `probes_by_tap` needs only a line, for which that probe will do.
    """
    every = [probe.name for probe in run.replay.probes]
    by_conclusion = [holders_of(found, run) for found in conclusions if is_open(found, run)]
    in_turn = dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*by_conclusion))))
    count = max(budget.TAPE_BYTES // _bytes_of_a_module(run), sum(map(bool, by_conclusion)))
    probes = dict.fromkeys(list(in_turn)[:count], every)
    for found in (found for found in conclusions if not is_open(found, run)):
        asked = [probes_by_tap[m.tap] for m in found.members if m.tap in probes_by_tap]
        for module in list(holders_of(found, run))[:1] if asked else ():
            probes.setdefault(module, asked[:1])
    return [own for module in probes for own in _recordable(module, probes[module], run)]


def is_open(conclusion: Conclusion, run: FaultyRun) -> bool:
    """Say whether its cause may be an operation."""
    cause, sites = conclusion.claim.cause, run.sides.reference.sites.values()
    # Inside a sublayer, a scale before a norm gives just what another epsilon does.
    may_be_a_scale = cause == "norm_epsilon" and any(s.parent in conclusion.sites for s in sites)
    # A weight that the audit cannot read may be only a layout, beside another fault.
    may_be_a_layout = (cause, conclusion.status) == ("weight_values", "suspected")
    return cause in ("unknown", "routing") or may_be_a_scale or may_be_a_layout


def holders_of(conclusion: Conclusion, run: FaultyRun) -> dict[str, Local]:
    """Return the modules that hold its faults, each with its fault, the clearest first."""
    sides, faults = run.sides, run.exact_faults
    points, sites = {point.tap: point for point in sides.replayed}, sides.reference.sites
    own = (faults[member.tap] for member in conclusion.members if member.tap in faults)
    found: dict[str, Local] = {}
    for fault in sorted(own, key=lambda fault: -fault.error / (fault.limit or 1)):
        # A block's own fault lies in its sums, or in a module of it that has no tap.
        is_own = fault.glue or (fault.site in sites and sites[fault.site].level == "block")
        module = fault.site if is_own else module_of(fault.tap)
        if module not in sites or fault.tap not in points:
            continue
        if sites[module].level == "sublayer" and input_of(module) not in sides.alignment.sources:
            module, is_own = sites[module].parent or module, True  # the candidate may never call it
        # A block is recorded whole, so it can be searched only if its other sublayers are right.
        others = (f for f in faults.values() if f.site not in (module, fault.site) and not f.glue)
        is_plain = Tap.parse(fault.tap).step == 1 and not points[fault.tap].untapped
        is_block = sites[module].level == "block"
        is_mixed = is_block and any(is_within(other.site, module) for other in others)
        if is_plain and is_own == is_block and not is_mixed:
            found.setdefault(module, fault)
    return found


def _bytes_of_a_module(run: FaultyRun) -> int:
    sizes, lengths = run.candidate.model.sizes, [len(probe.ids) for probe in run.replay.probes]
    return 4 * sum(
        n * (30 * sizes.hidden + 6 * sizes.intermediate + 5 * HEADS * n) for n in lengths
    )


def _recordable(module: str, probes: list[str], run: FaultyRun) -> Iterator[ModuleToRecord]:
    sides = run.sides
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
        inside = [tap for tap in inside if tap != taps["in"]]
        yield ModuleToRecord(site=module, taps=inside, ends=ends, probes=probes)
