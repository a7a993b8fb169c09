"""The whole comparison of two dumps, written as tables."""

from pathlib import Path

import numpy as np

from maxparity.compare.judge.local import Judged
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.accumulated import Pairs, accumulate, summarise_logits
from maxparity.compare.measure.figures import Figures
from maxparity.compare.measure.metrics import relative_error
from maxparity.records.results import FAULTY, Comparison, Local, Routing
from maxparity.records.sites import Point, family, module_of
from maxparity.store import layout
from maxparity.store.dumps.slices import write_slices
from maxparity.store.tables import write_columns, write_records


def compare_sides(sides: Sides, judged: list[Judged], folder: Path) -> Comparison:
    alignment = sides.alignment
    local = _with_figures(judged, folder)
    write_records(folder / layout.MATCHES, alignment.matches)
    write_records(folder / layout.LOCAL, local)
    write_columns(folder / layout.LOCAL_TOKENS, "tap", {j.local.tap: j.tokens for j in judged})

    table, columns, unrepeatable = [], {}, []
    logits, logits_within_noise = None, False
    for point in alignment.points:
        pairs = sides.pairs(point)
        limiter = sides.reference.limiter(point.tap, pairs)
        row, columns[point.tap] = accumulate(point.tap, pairs, limiter)
        table.append(row)
        if point is alignment.points[-1] and alignment.has_logits:
            logits, tokens = summarise_logits(pairs)
            logits_within_noise = row.within_noise
            write_columns(folder / layout.LOGIT_TOKENS, "tap", {point.tap: tokens})
        if not _repeats(sides, point, pairs):
            unrepeatable.append(point.tap)
    write_records(folder / layout.ACCUMULATED, table)
    write_columns(folder / layout.ACCUMULATED_TOKENS, "tap", columns)

    faults = [row for row in local if row.state in FAULTY]
    same_ids = None
    if alignment.token_ids:
        same_ids = all(
            np.array_equal(a, e) for _, a, e in sides.pairs(alignment.token_ids).values()
        )
    reference = sides.reference.tensors
    is_first_clean = not any(
        (j.tokens["error"] > j.tokens["limit"])[j.tokens["probe"] == reference.probes[0]].any()
        for j in judged
        if j.tokens
    )
    mixtures = [site.name for site in sides.reference.sites.values() if site.experts]
    only_embedding = [fault.tap for fault in faults] == [p.tap for p in alignment.points[:1]]
    return Comparison(
        faults=faults,
        inputs_at_fault=bool(unrepeatable and is_first_clean)
        or (same_ids is False and only_embedding),
        hidden_sites=[s for s in _sites(local, "hidden") if s not in {f.site for f in faults}],
        equivalent_sites=_sites(local, "equivalent"),
        noisy_sites=_sites([row for row in local if row.too_noisy], "ok"),
        sublayers=alignment.sublayers,
        unmatched=alignment.unmatched,
        covered=alignment.covered,
        same_token_ids=same_ids,
        unrepeatable_taps=unrepeatable,
        logits=logits,
        logits_within_noise=logits_within_noise,
        routing=[_routing(sides, j) for j in judged if j.local.role == "ids" and j.tokens],
        unrouted=[name for name in mixtures if name not in alignment.routing],
    )


def _with_figures(judged: list[Judged], folder: Path) -> list[Local]:
    """Keep the rows behind the first fault of each kind of site."""
    figures, seen, local = Figures(), set(), []
    for j in judged:
        row = j.local
        if row.state in FAULTY and j.worst and family(row.tap) not in seen:
            seen.add(family(row.tap))
            figure = figures.add(f"local error at {row.tap}", *j.worst)
            row = row.model_copy(update={"figure": figure})
        local.append(row)
    write_slices(folder, figures.slices)
    return local


def _routing(sides: Sides, judged: Judged) -> Routing:
    site, error = module_of(judged.local.tap), judged.tokens["error"]
    chosen = [sides.candidate.chosen_experts(p).get(site) for p in sides.reference.tensors.probes]
    used = {expert for ids in chosen if ids is not None for expert in np.unique(ids).tolist()}
    unused = sorted(set(range(sides.reference.sites[site].experts)) - used)
    return Routing(
        site=site, tokens=len(error), flips=int((error > 0).sum()), unused_experts=unused
    )


def _repeats(sides: Sides, point: Point, pairs: Pairs) -> bool:
    """Say whether the first probe, run again, gave the same within noise."""
    probe, (start, first, _) = next(iter(pairs.items()))
    again = sides.candidate.read(layout.REPEAT, point)
    first = first[:]
    if again is None or np.array_equal(again := again[-len(first) :], first, equal_nan=True):
        return True
    error = relative_error(again, first)
    limiter = sides.reference.limiter(point.tap, {probe: (start, again, first)})
    return bool((error <= limiter(error)).all())


def _sites(local: list[Local], state: str) -> list[str]:
    return list(dict.fromkeys(row.site for row in local if row.state == state))
