"""The candidate against a reference that cannot be replayed. Error is inherited, so only the
first site that differs is suspected."""

from functools import partial

import numpy as np

from maxparity.compare.judge.standalone import Tolerance
from maxparity.compare.match.matching import match_names, outermost
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.accumulated import accumulate
from maxparity.records.results import AgainstBaseline
from maxparity.records.sites import Site, depth_in_block, is_block, module_of
from maxparity.records.taps import LOGITS, Tap, input_of, output_of
from maxparity.store.dumps.folders import EMBEDDED, LAST_LOGITS, NORMED
from maxparity.store.dumps.tensors import Array, Dump
from maxparity.store.layout import REPEAT


def against_baseline(
    baseline: Dump, candidate: Dump, tolerance: Tolerance, sides: Sides | None
) -> AgainstBaseline:
    """`sides` lends the Hugging Face model's names and noise, where there is one."""
    sources = _sources(baseline, candidate, sides)
    known = {source: tap for tap, source in sides.alignment.sources.items()} if sides else {}
    known |= {point.source: point.tap for point in sides.alignment.points} if sides else {}
    vocabulary, ends = 0, []  # both sides may mask the padding beyond it
    if sides and sides.alignment.has_logits:
        vocabulary = sides.alignment.points[-1].width
        ends = [sides.alignment.points[-1].tap, LOGITS]
    rows, seen = [], set()
    suspects: list[str] = []
    for tap, source in sources.items():
        pairs, content = {}, []
        for probe in (p for p in baseline.probes if p != REPEAT and candidate.has(p, source)):
            if not baseline.has(probe, tap):
                continue
            wanted, slot = baseline.slot(probe, tap), candidate.slot(probe, source)
            if wanted.dtype == "float32" and (wanted.width == slot.width or source == LOGITS):
                count, width = min(wanted.rows, slot.rows), min(wanted.width, slot.width)
                width = min(width, vocabulary) if known.get(source) in ends else width
                actual = candidate.rows(probe, source)[-count:][:, :width]
                expected = baseline.rows(probe, tap)[-count:][:, :width]
                pairs[probe] = slot.start + slot.rows - count, actual, expected
                content += [wanted.sha256, slot.sha256]
        if pairs and tuple(content) not in seen:
            seen.add(tuple(content))
            noise = sides.reference.widest_limit(known[source]) if sides and source in known else 0
            rows.append(accumulate(tap, pairs, partial(_limit, tolerance, noise))[0])
            if not rows[-1].within_noise and not suspects:
                suspects.append(_site(known.get(source, source)))
    problems = [] if len(rows) > 1 else ["No layer of the reference could be matched."]
    return AgainstBaseline(taps=rows, suspects=suspects, problems=problems)


def _limit(tolerance: Tolerance, noise: float, error: Array) -> Array:
    limit: Array = np.maximum(tolerance.limit(error), noise)
    return limit


def _site(tap: str) -> str:
    module = module_of(tap) or tap
    return (module.rpartition(".")[0] or module) if Tap.parse(tap).role == "in" else module


def _sources(baseline: Dump, candidate: Dump, sides: Sides | None) -> dict[str, str]:
    """Pair the taps down to the sublayers. Inside those, layouts may rightly differ."""
    taps, sources = baseline.taps(), candidate.taps()
    modules = {module_of(tap) for tap in taps}
    sites = {
        name: Site(name=name, level="outer", parent=None, has_weights=True) for name in modules
    }
    found = match_names(sources, sites) | (sides.alignment.sources if sides else {})
    by_place, manual = _landmarks(candidate), _landmarks(baseline)
    found = {manual[name]: tap for name, tap in by_place.items() if name in manual} | found
    found |= by_place | {tap: tap for tap in sources}
    return {tap: found[tap] for tap in taps if tap in found and depth_in_block(module_of(tap)) <= 1}


def _landmarks(dump: Dump) -> dict[str, str]:
    """Find the taps that the manual method saves, by their place alone."""
    taps = dump.taps(dump.probes[0])
    outputs = [module_of(tap) for tap in taps if Tap.parse(tap).role == "out"]
    blocks = outermost(list(filter(is_block, outputs)))
    found = {f"layer_{n}": output_of(block) for n, block in enumerate(blocks)} | {
        LAST_LOGITS: LOGITS
    }
    if blocks:
        after = outputs[outputs.index(blocks[-1]) + 1 :]
        found |= {EMBEDDED: input_of(blocks[0])} | ({NORMED: output_of(after[0])} if after else {})
    return found
