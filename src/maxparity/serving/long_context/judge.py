"""Judges what a candidate computed at far positions, site by site."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from maxparity.compare.match.align import CandidateRows
from maxparity.compare.measure.floor import LOCAL_RULES
from maxparity.compare.measure.metrics import relative_error
from maxparity.errors import raise_if_out_of_memory
from maxparity.records.evidence.decoding import FarFault, LongContext
from maxparity.records.evidence.serving import Serving
from maxparity.records.long_context import FarPlay, FarRun, Played
from maxparity.records.sites import family, module_of, overlap
from maxparity.reference.long_context.replay import FarReplay
from maxparity.reference.long_context.skipping import can_fold
from maxparity.reference.noise.arithmetic import higher
from maxparity.reference.runner import ReferenceModel
from maxparity.serving.decoding.scenarios import filler_ids
from maxparity.serving.inputs import ServingInputs
from maxparity.serving.long_context.play import NEAR, CannotJudge, far_dump, far_points
from maxparity.store.dumps.tensors import Array, Dump

_log = logging.getLogger(__name__)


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


def first_far_fault(inputs: ServingInputs, played: FarPlay) -> FarFault | None:
    model, ids = ReferenceModel(inputs.plan.reference), filler_ids(inputs.probes, played.length)
    points = [point for point in far_points(inputs) if module_of(point.tap) not in model.heads]
    routing = {name for name, site in model.structure.sites.items() if site.experts}
    unjudged = {p.tap for p in points if not p.glue and any(overlap(p.site, s) for s in routing)}
    for concern in inputs.comparison.unknown_ops:
        if any(
            overlap(s, mixer) for s in concern.sites for mixer in model.structure.mixers - routing
        ):
            raise CannotJudge(Serving.UNKNOWN_OPS.of(ops=[concern.what]))
        unjudged.update(concern.taps)
    # A PyTorch candidate adds up every zero, so the reference must too, to show that rounding.
    folds = inputs.runner == "traced" and can_fold(model.model)
    for run in played.runs:
        dumps = [Dump(far_dump(inputs, run.arithmetic, at)) for at in range(len(run.requests))]
        replays = [
            FarReplay(model, CandidateRows(dump), points, ids, run.arithmetic, folds)
            for dump in dumps
        ]
        if fault := _fault_of_run(run, replays, unjudged, is_sharpest=run is played.runs[0]):
            return fault
    return None


def _fault_of_run(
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
    agrees_until, ceiling = 0, LOCAL_RULES[run.arithmetic].ceiling
    for each in judged:
        span, raised = each.played.span, each.played.raised
        errors = [e for e in each.errors if family(e.site) not in rounded]
        off = [e for e in errors if e.error > e.limit]
        if raised and 0 < span.start <= NEAR + 1:
            raise CannotJudge(LongContext.RAISES_AFTER_A_SKIP.of(error=raised))
        if off and 0 < span.start <= NEAR + 1:
            raise CannotJudge(LongContext.DIFFERS_AFTER_A_SKIP.of(sites=[e.site for e in off]))
        if off or raised or each.angle:
            worst = off[0] if off else _Error("", 0, 0)
            sites = list(dict.fromkeys(e.site for e in off)) or ([] if raised else mixers[:1])
            return FarFault(
                seen=LongContext.LEAVES_THE_REFERENCE.of(position=span.stop - 1, sites=sites),
                played=each.played,
                sites=sites,
                agrees_until=agrees_until,
                error=worst.error,
                limit=worst.limit,
                angle=each.angle or None,
                is_declared=not is_sharpest,
            )
        if not errors:
            raise CannotJudge(LongContext.SPAN_HAS_NO_SITE.of(span=span.name))
        if is_sharpest and (noisy := [e.site for e in errors if e.error > ceiling]):
            raise CannotJudge(LongContext.SPAN_TOO_NOISY.of(span=span.name, sites=noisy))
        agrees_until = span.stop - 1
    return None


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
        raise CannotJudge(
            LongContext.REFERENCE_CANNOT_SKIP.of(error=repr(raised)[:300])
        ) from raised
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
