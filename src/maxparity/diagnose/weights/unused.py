"""Faults in the weights that no probe uses: rows of an embedding, experts, dead units.

Forced tokens exercise them, and the weights audit names what is wrong and covers the rest.
A port may lay a weight out in any way. So the part that was seen to be right tells the audit how
it is laid out, and only the rest is judged.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from torch import nn

from maxparity.compare.match.sides import Sides
from maxparity.diagnose.weights.audit import Audit
from maxparity.diagnose.weights.expert_values import bound_stacks, compare_experts
from maxparity.diagnose.weights.forced_tokens import Exercised
from maxparity.records.evidence.coverage import Noted, Reach, Reported
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.evidence.unused_weights import (
    MOST_INDICES,
    OfWeights,
    WeightFault,
    failed_weights,
)
from maxparity.records.probes import Probe
from maxparity.records.results import Comparison
from maxparity.records.sites import family, overlap
from maxparity.reference.runner import ReferenceModel
from maxparity.store.dumps.tensors import Array


@dataclass(frozen=True)
class _Part:
    """The rows of a weight, or the experts of a mixture."""

    site: str
    name: str
    unit: str
    bound: Array | None = None  # a row of numbers for each; None if its layout cannot be read
    bad: Array | None = None


def audit_unreached(
    runner: ReferenceModel,
    sides: Sides,
    comparison: Comparison,
    probes: list[Probe],
    exercised: Exercised,
    earlier: Collection[str] = (),
) -> dict[str, list[Any]]:
    """Return a comparison's fields. A site that is at fault anyway is left to its diagnosis.

    `earlier` are the sites that the traced graph of this compiled model has exercised.
    """
    audit, faulty = Audit(runner, sides), {f.site for f in comparison.faults if not f.glue}
    sites = sides.reference.sites
    unjudged = {*faulty, *(site for concern in comparison.unknown_ops for site in concern.sites)}
    whole = {site for site, own in exercised.experts.items() if len(own) == sites[site].experts}
    whole |= {*exercised.tables, *earlier}
    whole |= {r.site for r in comparison.routing if not r.unused_experts} - unjudged
    parts = [
        part
        for part in (*_rows(audit, runner, probes), *_experts(audit, sides, comparison))
        if not any(overlap(part.site, site) for site in faulty)
    ]
    groups: dict[str, list[_Part]] = defaultdict(list)
    for part in (part for part in parts if part.bad is not None and part.bad.any()):
        groups[family(part.name)].append(part)
    wrong = _merged(list(map(_hypothesis, groups.values())), exercised.hypotheses)
    unaudited = [part.site for part in parts if part.bound is None and part.site not in whole]
    tables = [
        n for n, module in runner.structure.modules.items() if isinstance(module, nn.Embedding)
    ]
    indexed = [*tables, *(name for name, site in sites.items() if site.experts)]
    left = [site for site in indexed if site not in whole]
    waiting = [site for site in left if any(overlap(site, other) for other in faulty)]
    return {
        "wrong_weights": [*comparison.wrong_weights, *wrong],
        "exercised": sorted(whole),
        "reached": [
            *comparison.reached,
            *(failed_weights(wrong) or [_reach(unaudited, waiting, left)]),
        ],
    }


def _merged(audited: list[Hypothesis], run: list[Hypothesis]) -> list[Hypothesis]:
    """Where both show a fault, the audit names the weight and the tokens are its evidence."""

    def also_shown(own: Hypothesis) -> list[Noted]:
        near = (h for h in run if any(overlap(x, y) for x in own.sites for y in h.sites))
        return [Noted(remark=h.claim.what) for h in near if isinstance(h.claim, Reported)]

    told = [own.model_copy(update={"observations": also_shown(own)}) for own in audited]
    named = [site for own in audited for site in own.sites]
    return told + [
        own for own in run if not all(any(overlap(x, y) for y in named) for x in own.sites)
    ]


def _reach(unaudited: list[str], waiting: list[str], by_value: list[str]) -> Reach:
    if waiting:
        why = OfWeights.EXERCISED_AFTER_THE_FIX.of(sites=waiting)
        return Reach(aspect="weights", state="unreached", why=why)
    if unaudited:
        why = OfWeights.LAYOUT_UNREADABLE.of(sites=unaudited)
        return Reach(aspect="weights", state="unreached", why=why)
    why = OfWeights.REST_AUDITED.of(sites=by_value) if by_value else OfWeights.ALL_EXERCISED.of()
    return Reach(aspect="weights", state="passed", why=why)


def _rows(audit: Audit, runner: ReferenceModel, probes: list[Probe]) -> Iterator[_Part]:
    for name, weight in audit.weights.items():
        site, bound = name.rpartition(".")[0], audit.bound.get(name)
        is_table = isinstance(runner.structure.modules.get(site), nn.Embedding)
        stored = audit.sketches[name].rows
        if weight.ndim != 2 or bound is None or bound.rows.shape != stored.shape:
            if is_table:
                yield _Part(site, name, "rows")
            continue
        used = runner.vocabulary if name in (audit.embedding, audit.head) else None
        actual, stored = bound.rows[:used], stored[:used]
        shown = np.arange(len(stored))
        if name == audit.embedding:
            shown = np.unique([t for probe in probes for t in probe.ids if t < len(stored)])
        bad = audit.bad_rows(actual, stored * _scale(actual[shown], stored[shown]))
        is_readable = bad[shown].mean() < 0.5
        if name == audit.head and audit.is_tied and bound is audit.bound.get(audit.embedding):
            continue  # it is told as the embedding's
        if is_table and not is_readable:
            yield _Part(site, name, "rows")
        elif is_readable:  # in a projection, rows that merely differ may be another layout
            is_lookup = is_table or name == audit.head
            yield _Part(site, name, "rows", actual, bad & (is_lookup | _is_blank(actual)))


def _scale(actual: Array, stored: Array) -> float:
    """A port may fold a multiplier into the weight. The rows that fit the median one decide."""
    actual, stored = np.nan_to_num(actual, posinf=0, neginf=0).astype(float), stored.astype(float)
    sizes = np.square(stored).sum(axis=1)
    ratios = (actual * stored).sum(axis=1)[sizes > 0] / sizes[sizes > 0]
    return float(np.median(ratios)) if len(ratios) else 1.0


def _experts(audit: Audit, sides: Sides, comparison: Comparison) -> Iterator[_Part]:
    """Steered tokens do not spare the audit, since a router may give an expert almost no weight."""
    unused = {routing.site: routing.unused_experts for routing in comparison.routing}
    stacks = cache(partial(bound_stacks, sides.sketches[1]))
    for site in (
        s for s in sides.reference.sites.values() if s.experts and unused.get(s.name, True)
    ):
        every = range(site.experts)
        right = set(every).difference(unused.get(site.name, every))
        found = compare_experts(audit, stacks(site.experts), site.name, site.experts, right)
        if found is None:
            yield _Part(site.name, site.name, "experts")
        else:
            worst = max(found, key=lambda part: part.bad.sum())
            yield _Part(site.name, worst.name, "experts", worst.bound, worst.bad)


def _is_blank(rows: Array) -> Array:
    blank: Array = ~rows.any(axis=1) | ~np.isfinite(rows).all(axis=1)
    return blank


def _hypothesis(parts: list[_Part]) -> Hypothesis:
    first = parts[0]
    assert first.bound is not None
    assert first.bad is not None
    wrong, values = np.flatnonzero(first.bad).tolist(), first.bound[first.bad]
    cause, kind = "weight_values", WeightFault.ROWS_DIFFER
    if not values.any():
        cause, kind = "weight_missing", WeightFault.ROWS_ARE_ZERO
    elif not np.isfinite(values).all():
        cause, kind = "non_finite_weight", WeightFault.ROWS_NOT_FINITE
    what = kind.of(
        weight=first.name,
        unit=first.unit,
        total=len(first.bad),
        count=len(wrong),
        wrong=wrong[:MOST_INDICES],
    )
    claim = Reported(cause=cause, what=what, weights=[part.name for part in parts])
    return Hypothesis(sites=[part.site for part in parts], claim=claim)
