"""Faults in the weights that no probe uses: rows of an embedding, experts, dead units.

A port may lay a weight out in any way. So the part that the probes have shown to be right
tells how it is laid out, and only the rest is judged.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from maxparity.compare.expert_sums import read_sums
from maxparity.compare.sides import Sides
from maxparity.diagnose.weights_audit import IN_ADAPTER, Audit
from maxparity.records.naming import family, overlap
from maxparity.records.probes import Probe
from maxparity.records.results import Comparison
from maxparity.records.verdict import Finding
from maxparity.reference.runner import ReferenceModel
from maxparity.store.tensors import Array

SHOWN = 6


@dataclass(frozen=True)
class _Part:
    """The rows of a weight, or the experts of a mixture."""

    site: str
    name: str
    unit: str
    bound: Array | None = None  # a row of numbers for each; None if its layout cannot be read
    bad: Array | None = None


def audit_unreached(
    runner: ReferenceModel, sides: Sides, comparison: Comparison, probes: list[Probe]
) -> dict[str, list[Any]]:
    """Return a comparison's fields. A site that is at fault anyway is left to its diagnosis."""
    audit, faulty = Audit(runner, sides), {f.site for f in comparison.faults if not f.glue}
    parts = [
        part
        for part in (*_rows(audit, runner, probes), *_experts(audit, sides, comparison))
        if not any(overlap(part.site, site) for site in faulty)
    ]
    groups: dict[str, list[_Part]] = defaultdict(list)
    for part in (part for part in parts if part.bad is not None and part.bad.any()):
        groups[family(part.name)].append(part)
    return {
        "unreached": list(map(_finding, groups.values())),
        "unaudited": [part.site for part in parts if part.bound is None],
    }


def _rows(audit: Audit, runner: ReferenceModel, probes: list[Probe]) -> Iterator[_Part]:
    for name, weight in audit.weights.items():
        site, bound = name.rpartition(".")[0], audit.bound.get(name)
        is_table = isinstance(runner.structure.modules.get(site), nn.Embedding)
        stored = audit.sketches[name].rows
        if weight.ndim != 2 or bound is None or bound.rows.shape != stored.shape:
            yield from [_Part(site, name, "rows")] * is_table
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
    unused = {routing.site: routing.unused_experts for routing in comparison.routing}
    mixtures = [s for s in sides.reference.sites.values() if s.experts and unused.get(s.name, True)]
    sums = {
        count: [read_sums(folder, count) for folder in sides.weight_folders]
        for count in {site.experts for site in mixtures}
    }
    for site in mixtures:
        stored, bound = sums[site.experts]
        name = next((name for name in stored if name.startswith(f"{site.name}.")), None)
        found = _Part(site.name, name or site.name, "experts")
        for actual in bound.values() if name else ():
            bad = audit.bad_rows(actual, stored[found.name])
            # With no tap on the routing, the experts that were reached are unknown.
            is_known = site.name in unused
            if not np.delete(bad, unused[site.name]).any() if is_known else bad.mean() < 0.5:
                found = _Part(site.name, found.name, "experts", actual, bad)
        yield found


def _is_blank(rows: Array) -> Array:
    blank: Array = ~rows.any(axis=1) | ~np.isfinite(rows).all(axis=1)
    return blank


def _finding(parts: list[_Part]) -> Finding:
    first = parts[0]
    assert first.bound is not None
    assert first.bad is not None
    wrong, values = np.flatnonzero(first.bad), first.bound[first.bad]
    cause, what = "weight_values", "other values than the checkpoint's"
    if not values.any():
        cause, what = "weight_missing", "zeros"
    elif not np.isfinite(values).all():
        cause, what = "non_finite_weight", "values that are not finite"
    listed = ", ".join(map(str, wrong[:SHOWN])) + " and more" * (len(wrong) > SHOWN)
    return Finding(
        sites=[part.site for part in parts],
        cause=cause,
        status="suspected",
        detail=(
            f"The candidate binds {what} in {len(wrong)} of the {len(first.bad)} {first.unit} of "
            f"{first.name} ({listed}); the others are right. No probe shows it, so the weights "
            "audit is the only evidence."
        ),
        fix=IN_ADAPTER,
        weights=[part.name for part in parts],
    )
