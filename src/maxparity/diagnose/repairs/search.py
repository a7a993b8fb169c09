"""Tries each small change at each spot of a site's ops, on one probe."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from maxparity.diagnose.repairs.call_sites import Spot, spots
from maxparity.diagnose.repairs.changes import Change, Dial, changes_of, dials_of
from maxparity.diagnose.repairs.region import Make, Region
from maxparity.graph.data import Op
from maxparity.records.graph import Stack
from maxparity.store.dumps.tensors import Array

MOST_WORK = 2e10  # values that the trials of one finding may read and write
MOST_STEPS = 10  # of a fit
MOST_STATED = 4  # numbers of the config that one constant is tried with
GAIN = 0.7  # share of the error that a fit may leave after a step, and still go on
DIGITS = 7

Mend = tuple[Spot, Op, Change]  # with the first op of the spot


@dataclass(frozen=True)
class Site:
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

    def is_mended(self, ops: Sequence[Op], change: Change) -> bool:
        return bool(ops) and self.passes(self.residuals(dict.fromkeys(ops, change.make)))


def search(
    site: Site, stack_of: Callable[[Op], Stack], numbers: Collection[float]
) -> tuple[list[Mend], bool]:
    """Return the changes that mend the site, and whether there was work enough to try all."""
    region, found = site.region, list[Mend]()
    if site.passes(own := site.residuals({})):
        return [], True
    every = list(spots(region.ops, stack_of))

    def plain(ops: list[Op]) -> Iterator[Change]:
        return filter(partial(site.is_mended, ops), changes_of(ops[0], region, numbers))

    def fitted(ops: list[Op]) -> Iterator[Change]:
        for dial in dials_of(ops[0], region):
            yield from _settings(site, ops, dial, own, numbers)

    for mending in (plain, fitted):
        for spot, ops in every:
            if region.work > MOST_WORK:
                return found, False
            found += [(spot, ops[0], change) for change in mending(ops)]
    return found, True


def _settings(
    site: Site, ops: list[Op], dial: Dial, own: Array | None, numbers: Collection[float]
) -> Iterator[Change]:
    """A longer probe may tell values apart that this one cannot, so all that pass are kept."""

    def residuals(value: float) -> Array | None:
        return site.residuals(dict.fromkeys(ops, dial.set_to(value)))

    def distance(number: float) -> float:
        return abs(math.log(abs(number / (dial.value or 1))))

    stated = sorted(filter(None, numbers), key=distance)[:MOST_STATED]
    usual = dict.fromkeys([0.0, 1.0, -dial.value, 1 / (dial.value or 1), *stated])
    tried = {value: residuals(value) for value in usual if value != dial.value}
    if passing := [value for value in tried if site.passes(tried[value])]:
        yield from (dial.at(value, 0.5) for value in passing)
        return
    starts = {x: found for x, found in (tried | {dial.value: own}).items() if found is not None}
    if not starts or (own is not None and all(np.array_equal(x, own) for x in starts.values())):
        return
    nearest = min(starts, key=lambda value: np.linalg.norm(starts[value]))
    best, left = _fit(residuals, nearest, starts[nearest], scale=abs(dial.value) or 1)
    roundings = {float(f"{best:.{digits}g}"): digits for digits in range(DIGITS, 0, -1)}
    for value, digits in roundings.items() if site.passes(left) else ():
        if site.passes(residuals(value)):
            yield dial.at(value, 0.5 if value in numbers else digits)


def _fit(
    residuals: Callable[[float], Array | None], value: float, left: Array, scale: float
) -> tuple[float, Array]:
    """Take steps of Gauss and Newton, for as long as they gain much."""
    for _ in range(MOST_STEPS):
        nudge = 1e-3 * (abs(value) or scale)
        if (beside := residuals(value + nudge)) is None or not (slope := beside - left).any():
            break
        step, before = -nudge * np.vdot(slope, left) / np.vdot(slope, slope), np.linalg.norm(left)
        for share in (1, 0.25):
            found = residuals(further := float(value + share * step))
            if found is not None and np.linalg.norm(found) < before:
                value, left = further, found
                break
        if np.linalg.norm(left) > (GAIN if share == 1 else 0.9) * before:
            break
    return value, left
