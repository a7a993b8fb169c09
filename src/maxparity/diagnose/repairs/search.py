"""Tries each small change at each call site of a site's ops, on one probe."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from maxparity.diagnose import budget
from maxparity.diagnose.fitting import fit, roundings
from maxparity.diagnose.repairs.call_sites import CallSite, call_sites
from maxparity.diagnose.repairs.changes import Number, OpChange, changes_of, numbers_of
from maxparity.diagnose.repairs.region import Make, Region
from maxparity.graph.data import Op
from maxparity.records.evidence.operations import EditKind
from maxparity.records.graph import Stack
from maxparity.store.dumps.tensors import Array

LEAST_GAIN = 0.2  # share of the squared error that a step of a fit must remove, to go on


class Repair(NamedTuple):
    call_site: CallSite
    op: Op  # its first
    change: OpChange


@dataclass(frozen=True)
class FaultySite:
    """A region, with what the reference gives for the same inputs."""

    region: Region
    rows: Callable[[list[Tensor]], Array]  # turns the region's results into a tap's
    target: Array
    limit: float

    def residuals(self, changes: Mapping[Op, Make]) -> Array | None:
        """Give each token's, as a share of the target's size."""
        results = self.region.run(changes)
        if results is None or not all(result.ndim and result.numel() for result in results):
            return None
        rows = self.rows(results)[-len(self.target) :]
        if rows.shape[1] != self.target.shape[1] or not np.isfinite(rows).all():
            return None
        target = self.target[-len(rows) :].astype(np.float64)
        sizes = np.linalg.norm(target, axis=1, keepdims=True)
        found: Array = (rows - target) / np.maximum(sizes, 1e-30)
        return found

    def passes(self, residuals: Array | None) -> bool:
        return residuals is not None and bool(np.linalg.norm(residuals, axis=1).max() <= self.limit)

    def is_mended(self, ops: Sequence[Op], change: OpChange) -> bool:
        return bool(ops) and self.passes(self.residuals(dict.fromkeys(ops, change.make)))


def search(
    site: FaultySite, stack_of: Callable[[Op], Stack], stated: Collection[float]
) -> tuple[list[Repair], bool]:
    """Return the changes that mend the site, and whether there was work enough to try all."""
    region, found = site.region, list[Repair]()
    if site.passes(own := site.residuals({})):
        return [], True
    every = list(call_sites(region.ops, stack_of))

    def plain(ops: list[Op]) -> Iterator[OpChange]:
        return filter(partial(site.is_mended, ops), changes_of(ops[0], region, stated))

    def fitted(ops: list[Op]) -> Iterator[OpChange]:
        can_drop = any(repair.change.edit.kind == EditKind.DROP for repair in found)
        for number in numbers_of(ops[0], region):
            yield from _settings(site, ops, number, own, stated, can_drop)

    for mending in (plain, fitted):
        for call_site, ops in every:
            if region.work > budget.REPAIR_WORK:
                return found, False
            found += [Repair(call_site, ops[0], change) for change in mending(ops)]
    return found, True


def _settings(
    site: FaultySite,
    ops: list[Op],
    number: Number,
    own: Array | None,
    stated: Collection[float],
    can_drop: bool,
) -> Iterator[OpChange]:
    """A longer probe may tell values apart that this one cannot, so all that pass are kept.

    `can_drop` says that leaving out an op mends the site. A limit that no value reaches does the
    same on the probes alone, and is then no repair.
    """

    def residuals(value: float) -> Array | None:
        return site.residuals(dict.fromkeys(ops, number.set_to(value)))

    def distance(other: float) -> float:
        return abs(math.log(abs(other / (number.value or 1))))

    def changes(value: float, oddness: float, is_usual: bool) -> Iterator[OpChange]:
        is_loose = bool(value) and any(site.passes(residuals(value * f)) for f in (2, 0.5))
        if not (is_loose and can_drop) or site.passes(residuals(0)):
            yield number.at(value, oddness, is_fitted=is_loose or not is_usual)

    near = sorted(filter(None, stated), key=distance)[: budget.STATED_NUMBERS]
    usual = dict.fromkeys([0.0, 1.0, -number.value, 1 / (number.value or 1), *near])
    tried = {value: residuals(value) for value in usual if value != number.value}
    if passing := [value for value in tried if site.passes(tried[value])]:
        for value in passing:
            yield from changes(value, 0.5, is_usual=len(passing) == 1)
        return
    starts = {x: found for x, found in (tried | {number.value: own}).items() if found is not None}
    if not starts or (own is not None and all(np.array_equal(x, own) for x in starts.values())):
        return
    nearest = min(starts, key=lambda value: np.linalg.norm(starts[value]))
    scale, wrong = abs(nearest or number.value) or 1, np.full_like(starts[nearest], np.nan)

    def at_step(step: Array) -> Array:
        found = residuals(nearest + (float(step[0]) - 1) * scale)
        return found if found is not None and found.shape == wrong.shape else wrong

    best = nearest + (float(fit(at_step, np.ones(1), LEAST_GAIN)[0]) - 1) * scale
    for value, digits in roundings(best).items() if site.passes(residuals(best)) else ():
        if site.passes(residuals(value)):
            yield from changes(value, 0.5 if value in stated else digits, is_usual=value in stated)
