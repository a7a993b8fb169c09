"""Judges what a candidate computed at far positions, site by site."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from maxparity.compare.measure.floor import LOCAL_RULES
from maxparity.compare.measure.metrics import relative_error
from maxparity.errors import raise_if_out_of_memory
from maxparity.records.long_context import FarFault, FarRun, Played
from maxparity.records.sites import family, name_sites
from maxparity.reference.long_context.replay import FarReplay
from maxparity.reference.noise.arithmetic import higher
from maxparity.serving.decoding.spans import NEAR
from maxparity.store.dumps.tensors import Array

_log = logging.getLogger(__name__)


class CannotJudge(Exception):
    """Nothing can be said of the far positions, for the reason given."""


@dataclass(frozen=True)
class _Error:
    site: str
    error: float
    limit: float


@dataclass(frozen=True)
class _Judged:
    played: Played
    errors: list[_Error]
    angle: float = 0


def first_fault(
    run: FarRun, replays: list[FarReplay], unjudged: Collection[str], is_sharpest: bool
) -> FarFault | None:
    """The taps in `unjudged` are only handed to the reference."""
    pairs = zip(run.requests, replays, strict=True)
    judged = [j for request, replay in pairs for j in _judge(request, replay, unjudged)]
    judged.sort(key=lambda j: j.played.span.stop)
    near = [e for j in judged if j.played.span.start <= NEAR + 1 for e in j.errors]
    # Where state is rounded on its way, only the evaluation as declared can judge.
    rounded = {family(e.site) for e in near if run.loses_state and e.error > e.limit}
    mixers = [p.site for p in replays[0].points if p.site in replays[0].model.structure.mixers]
    agrees_until = 0
    for each in judged:
        span, raised = each.played.span, each.played.raised
        errors = [e for e in each.errors if family(e.site) not in rounded]
        off = [e for e in errors if e.error > e.limit]
        if (off or raised) and 0 < span.start <= NEAR + 1:
            what = f"raised {raised}" if raised else f"differs at {name_sites(e.site for e in off)}"
            raise CannotJudge(
                f"After a skip to a position that the probes passed, the model {what}"
            )
        if off or raised or each.angle:
            worst = off[0] if off else _Error("", 0, 0)
            return FarFault(
                played=each.played,
                sites=list(dict.fromkeys(e.site for e in off)) or ([] if raised else mixers[:1]),
                agrees_until=agrees_until,
                error=worst.error,
                limit=worst.limit,
                angle=each.angle or None,
                is_declared=not is_sharpest,
            )
        if not errors:
            raise CannotJudge(f"No site could be compared in the {span.name}")
        if is_sharpest and (noisy := [e.site for e in errors if e.error > _ceiling(run)]):
            raise CannotJudge(
                f"In the {span.name} the reference is too noisy at {name_sites(noisy)}"
            )
        agrees_until = span.stop - 1
    return None


def _ceiling(run: FarRun) -> float:
    return LOCAL_RULES[run.arithmetic].ceiling


def _judge(
    request: list[Played], replay: FarReplay, unjudged: Collection[str]
) -> Iterator[_Judged]:
    """A span has few tokens, so each is held to the worst noise of its request so far."""
    ran, rule = [played for played in request if not played.raised], LOCAL_RULES[replay.arithmetic]
    spans = [played.span for played in ran]
    try:
        low, high = (replay(spans, p) for p in (replay.arithmetic, higher(replay.arithmetic)))
    except Exception as raised:  # a model's own code may keep its cache in any way
        raise_if_out_of_memory()
        _log.exception("The reference raised")
        raise CannotJudge(f"The reference cannot skip positions: {raised!r:.300}") from raised
    noises: dict[str, list[Array]] = defaultdict(list)
    for played, rounded, exact in zip(ran, low, high, strict=True):
        errors = []
        taps = (exact.rows.keys() & rounded.rows.keys()).difference(unjudged)
        for point in (point for point in replay.points if point.tap in taps):
            actual, expected = replay.candidate.read(played.span.name, point), exact.rows[point.tap]
            assert actual is not None
            noises[point.tap].append(relative_error(rounded.rows[point.tap], expected))
            error = relative_error(actual, expected).max(keepdims=True)
            limit = rule.limit(error, np.zeros(1), np.concatenate(noises[point.tap]))
            errors.append(_Error(point.site, float(error[0]), float(limit[0])))
            if not np.isfinite(actual).all():  # every later site inherits that
                break
        worst = max(errors, key=lambda e: e.error / e.limit, default=None)
        _log.info("In %s, the worst of the %s: %s", replay.arithmetic, played.span.name, worst)
        yield _Judged(played, errors, exact.angle)
    yield from (_Judged(played, []) for played in request if played.raised)
