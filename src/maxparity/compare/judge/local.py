"""Judges the measurements of isolated replay."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from maxparity.compare.measure.floor import Rule
from maxparity.compare.measure.measurement import Measurement
from maxparity.records.results import FAULTY, Local
from maxparity.records.sites import Point, is_block, module_of
from maxparity.records.taps import Tap
from maxparity.store.dumps.tensors import Array

Replayer = Callable[[Sequence[Point]], list[Measurement]]
FAINTER = 100  # times, beyond which the kept rows do not show a fault as the others do


@dataclass(frozen=True)
class Judged:
    """One point: the summary, and a column for each per-token figure."""

    local: Local
    tokens: dict[str, Array]
    worst: tuple[Array, Array] | None = None


def judge(points: Sequence[Point], measurements: list[Measurement], rule: Rule) -> list[Judged]:
    by_tap: dict[str, list[Measurement]] = defaultdict(list)
    poisoned: set[str] = set()  # probes in which a non-finite value has appeared
    for measurement in measurements:
        visible = by_tap[measurement.tap]
        if measurement.probe not in poisoned:
            visible.append(measurement)
        if not measurement.finite:
            poisoned.add(measurement.probe)
    judged, has_failed = [], False
    # Where a faulty point keeps only a probe's last rows, the earlier ones carry its error to the
    # end of the block, as nothing replaces them.
    first: dict[str, int] = defaultdict(int)
    for point in (point for point in points if point.tap in by_tap):
        own = by_tap[point.tap]
        usable = [m.since(first[m.probe]) for m in own]
        # An earlier fault can make values so large that the reference overflows on them too.
        usable = [m.where_the_reference_holds() if has_failed else m for m in usable]
        judged.append(_judge(point, usable, rule))
        has_failed |= judged[-1].local.state in FAULTY
        for measurement in own:
            if measurement.kept_from and judged[-1].local.state != "ok":
                first[measurement.probe] = max(first[measurement.probe], measurement.kept_from)
            elif not measurement.kept_from and is_block(module_of(point.tap)):
                first[measurement.probe] = 0
    return judged


def judge_replay(points: Sequence[Point], replay: Replayer, rule: Rule) -> list[Judged]:
    """Replay and judge, excusing differences that the next point undoes.

    A port may fold a norm's weight into the matmul after it: both then fail alone and are right
    together. A real fault leaves the next point passing, so it is never excused this way.
    """
    judged = judge(points, replay(points), rule)
    pairs = [
        (first.local.tap, second.local.tap)
        for first, second in pairwise(j for j in judged if j.local.role != "ids")
        if first.local.state == second.local.state == "fault"
    ]
    if not pairs:
        return judged
    released = {first for first, _ in pairs}
    kept = [point for point in points if point.tap not in released]
    again = {j.local.tap: j for j in judge(kept, replay(kept), rule)}
    by_tap = {j.local.tap: j for j in judged}
    for first, second in reversed(pairs):
        if second in again and _healed(by_tap[second].local, again[second].local):
            by_tap[second] = again[second]
        if by_tap[second].local.state != "fault":
            excused = by_tap[first].local.model_copy(update={"state": "equivalent"})
            by_tap[first] = Judged(excused, by_tap[first].tokens)
    return list(by_tap.values())


def _healed(before: Local, after: Local) -> bool:
    # Replaying two modules together widens the limit, which alone must not excuse anything.
    return after.state == "ok" and before.error > 4 * after.error


def _judge(point: Point, measurements: list[Measurement], rule: Rule) -> Judged:
    named: dict[str, Any] = {"tap": point.tap, "site": point.site, "glue": point.glue}
    if not measurements:
        return Judged(Local(**named, state="hidden"), {})
    error = np.concatenate([m.error for m in measurements])
    noise = np.concatenate([m.noise for m in measurements])
    probe = np.concatenate([[m.probe] * len(m.error) for m in measurements])
    position = np.concatenate([m.start + np.arange(len(m.error)) for m in measurements])
    limit = rule.limit(error, noise)
    is_kept = np.concatenate([np.arange(len(m.error)) >= m.projected for m in measurements])
    worst, bad = _telling_token(error / limit, is_kept, position), int((error > limit).sum())
    finite = all(m.finite for m in measurements)
    local = Local(
        **named,
        state="non_finite" if not finite else "fault" if bad else "ok",
        error=error[worst],
        floor=limit[worst] / rule.multiple,
        limit=limit[worst],
        probe=str(probe[worst]),
        position=position[worst],
        bad_tokens=bad,
        tokens=len(error),
        is_projected=bool(bad) and not is_kept[worst],
        widest=limit.max(),
        visible=float(np.median(limit)),
        too_noisy=not bad
        and Tap.parse(point.tap).role != "ids"
        and bool((error > rule.ceiling).any()),
    )
    columns = {"probe": probe, "position": position, "error": error, "noise": noise, "limit": limit}
    clearest = max(measurements, key=lambda m: m.error[m.projected :].max())
    return Judged(local, columns, None if local.is_projected else clearest.worst)


def _telling_token(excess: Array, is_kept: Array, position: Array) -> int:
    """Prefer the worst kept row, whose error is no estimate, and then where the fault begins."""
    is_clear = (excess > 1) & (excess >= excess.max() / FAINTER)
    if (is_clear & is_kept).any():
        return int(np.argmax(np.where(is_kept, excess, 0)))
    return int(
        np.argmin(np.where(is_clear, position, np.inf)) if is_clear.any() else excess.argmax()
    )
