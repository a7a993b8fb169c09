"""The rows that the dumps give: every site of the traced graph, and of the running model."""

from collections.abc import Iterator

from maxparity.records.coverage import Aspect
from maxparity.records.evidence.checks import CheckFault, MatchedByOrder, OfLayers, OfOwner
from maxparity.records.evidence.coverage import Gap, Noted, Reach, Reported
from maxparity.records.evidence.hypothesis import Basis, Hypothesis, Line, Observation
from maxparity.records.remarks import Remark
from maxparity.records.results import Local
from maxparity.records.sites import family, overlap
from maxparity.records.verdict import CheckName
from maxparity.verdict.run_results import Layers, RunResults

MOST_FLIPS = 0.1  # the share of its choices that near-ties may excuse in a router


def running_aspect(run: RunResults) -> Aspect:
    """Name what `compiled_graph` covers."""
    return "compiled" if run.plan.candidate.backend == "max" else "layers"


def reached_by_dumps(run: RunResults) -> Iterator[Reach]:
    if run.traced:
        yield from _of_traced(run, run.traced)
    elif run.plan.candidate.backend == "max":
        yield _untraced(run)
    if run.running:
        yield from _of_running(run, run.running)
    if not run.is_judged:
        return
    dumps = [layers for layers in (run.traced, run.running) if layers]
    # With two dumps, what one could not reach is left to the other.
    agreeing = [own for own in dumps if not (own.comparison.unknown_ops or doubt_of(run, own))]
    for layers in agreeing[:1]:
        why = OfLayers.LAYERS_AGREE.of(extent=extent(run, layers))
        check: CheckName | None = "traced_graph" if layers is run.traced else None
        yield Reach(aspect="layers", state="passed", why=why, check=check)
    for layers in agreeing[:1] or dumps:
        yield from (row for row in layers.comparison.reached if row.state != "failed")
    # A condition of decoding that fails tells more than that two runs differ.
    is_told = any(own and own.verdict == "decode_state" for own in run.servings)
    for layers in dumps:
        yield from (row for row in layers.comparison.reached if row.state == "failed")
        if not (layers.diagnosis or is_told) and (taps := layers.comparison.unrepeatable_taps):
            claim = Reported(cause="run_to_run", what=CheckFault.UNREPEATABLE.of(tap=taps[0]))
            yield Reach(
                aspect="decoding",
                state="failed",
                why=OfLayers.TWO_RESULTS.of(),
                check="decoding",
                hypotheses=[Hypothesis(claim=claim)],
            )


def extent(run: RunResults, layers: Layers) -> Remark:
    tokens = sum(len(probe.ids) for probe in run.probes)
    return OfLayers.EXTENT.of(tokens=tokens, **_matched(layers))


def _matched(layers: Layers) -> dict[str, int]:
    sublayers = layers.comparison.sublayers
    return {"matched": sublayers - len(layers.comparison.unmatched), "sublayers": sublayers}


def _untraced(run: RunResults) -> Reach:
    plan = run.plan
    if plan.untraced and not plan.can_compile:
        why = OfLayers.NOTHING_WITHOUT_A_COMPILE.of(text=plan.untraced)
        return _undecided("traced_graph", "layers", why)
    why = Gap.QUOTED.of(text=plan.untraced) if plan.untraced else OfLayers.NOTHING_TO_REPLAY.of()
    return _undecided("traced_graph", None, why)


def _of_traced(run: RunResults, layers: Layers) -> list[Reach]:
    """Where the evaluator cannot speak, the sublayers of the compiled model do."""
    comparison = layers.comparison
    diagnosed = comparison.faults if layers.diagnosis else []
    faults = [fault for fault in diagnosed if fault.tap not in run.settled_taps]
    if failed := _failed(run, layers, faults, "traced_graph", "layers" if faults else None):
        return [failed]
    if diagnosed:
        why = OfLayers.SETTLED_BY_THE_COMPILE.of(sites=[fault.site for fault in diagnosed])
        return [_undecided("traced_graph", None, why)]
    if (unknown := comparison.unknown_ops) and run.is_judged:
        sites = [site for concern in unknown for site in concern.sites]
        why = OfLayers.OPS_UNKNOWN.of(ops=[concern.what for concern in unknown], sites=sites)
        return [_undecided("traced_graph", None if run.running else "layers", why)]
    doubt = doubt_of(run, layers)
    return [_undecided("traced_graph", "layers", doubt)] if doubt else []


def _of_running(run: RunResults, layers: Layers) -> list[Reach]:
    """Its taps can fail `compiled_graph`. Only the untapped model, in serving, can pass it."""
    faults = layers.comparison.faults if layers.diagnosis else []
    aspect: Aspect | None = "compiled" if run.traced else "layers" if faults else None
    if failed := _failed(run, layers, faults, "compiled_graph", aspect):
        return [failed]
    doubt = doubt_of(run, layers)
    return [_undecided("compiled_graph", running_aspect(run), doubt)] if doubt else []


def _undecided(check: CheckName, aspect: Aspect | None, why: Remark) -> Reach:
    return Reach(aspect=aspect, state="unreached", why=why, check=check)


def doubt_of(run: RunResults, layers: Layers) -> Remark | None:
    """Say why layers with no fault of their own still cannot pass."""
    comparison = layers.comparison
    if scheme := run.plan.candidate.unemulated:
        return OfLayers.NO_NOISE_FLOOR.of(scheme=scheme)
    if comparison.faults:
        return OfLayers.DUMP_SPOILT.of()
    if not comparison.covered:
        kind = OfLayers.TOO_FEW_MATCHED if comparison.logits else OfLayers.LOGITS_UNMATCHED
        return kind.of(**_matched(layers))
    if comparison.noisy_sites:
        return OfLayers.SITES_TOO_NOISY.of(sites=comparison.noisy_sites)
    if flipped := [r.site for r in comparison.routing if r.flips > MOST_FLIPS * r.tokens]:
        return OfLayers.TOO_MANY_FLIPS.of(sites=flipped)
    if not comparison.logits_within_noise:
        return OfLayers.ONLY_LOGITS_DIFFER.of()
    if comparison.padding_wins and not (run.served and run.served.passed("alone")):
        return OfLayers.PADDING_WINS.of()
    return None


def _failed(
    run: RunResults, layers: Layers, faults: list[Local], check: CheckName, aspect: Aspect | None
) -> Reach | None:
    """Return None unless those faults, or the weights that no probe uses, fail the check."""
    hypotheses: list[Hypothesis] = []
    if faults and layers.diagnosis:
        settled = run.settled_taps if layers is run.traced else set()
        hypotheses += [h for h in layers.diagnosis.hypotheses if h.tap not in settled]
        hypotheses += [_context(run, layers, fault) for fault in faults]
    unused = layers.comparison.wrong_weights if run.is_judged else []
    for own in unused:
        seen = [*own.observations, *_of_sites(run, layers, own.sites), *_of_stock(run)]
        hypotheses.append(own.model_copy(update={"observations": seen}))
    if not hypotheses:
        return None
    sites = [fault.site for fault in faults] + [site for own in unused for site in own.sites]
    why = OfLayers.LAYERS_DIFFER.of(sites=sites)
    return Reach(aspect=aspect, state="failed", why=why, check=check, hypotheses=hypotheses)


def _context(run: RunResults, layers: Layers, fault: Local) -> Hypothesis:
    """What the control, the alignment and the compile say about a fault, whatever its cause."""
    seen, lines = _of_sites(run, layers, [fault.site]), []
    if fault.tap not in layers.comparison.parted:
        return Hypothesis(tap=fault.tap, observations=[*seen, *_of_stock(run)])
    seen.append(Noted(remark=OfOwner.ONLY_WHEN_COMPILED.of()))
    if (isolated := run.isolated) and family(isolated.tap) == family(fault.tap):
        seen.append(isolated)
        if isolated.source:
            lines.append(Line(source=isolated.source, basis=Basis.ISOLATED))
    return Hypothesis(tap=fault.tap, observations=seen, lines=lines)


def _of_sites(run: RunResults, layers: Layers, sites: list[str]) -> list[Observation]:
    seen: list[Observation] = []
    suspects = tuple(map(family, run.validation.suspect_sites))
    if any(family(site).startswith(suspects) for site in sites):
        seen.append(Noted(remark=OfOwner.CONTROL_FAILS_THERE.of()))
    return seen + [
        MatchedByOrder(site=match.reference, candidate=match.candidate)
        for match in layers.matches
        if match.how == "order" and any(overlap(match.reference, site) for site in sites)
    ]


def _of_stock(run: RunResults) -> list[Observation]:
    candidate = run.plan.candidate
    has_own_code = candidate.backend != "max" or candidate.port or candidate.max_arg_files
    if has_own_code or candidate.model.files != run.plan.reference.model.files:
        return []
    return [Noted(remark=OfOwner.STOCK_ARCHITECTURE.of())]
