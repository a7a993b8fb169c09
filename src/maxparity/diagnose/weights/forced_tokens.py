"""Judges the tokens that were forced through every row of the embeddings and every expert."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor, nn

from maxparity.compare.judge.local import Judged
from maxparity.compare.match.sides import Sides
from maxparity.records.evidence.coverage import Reported
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.evidence.unused_weights import MOST_INDICES, WeightFault
from maxparity.records.probes import Tables
from maxparity.records.results import FAULTY, Comparison, Local
from maxparity.records.sites import family, is_block, module_of, overlap
from maxparity.records.taps import output_of
from maxparity.reference.load.hooks import to_numpy
from maxparity.reference.noise.arithmetic import cast
from maxparity.reference.probe.tables import run_until_blocks
from maxparity.reference.replay.evaluations import Evaluation, Evaluations
from maxparity.reference.runner import ReferenceModel
from maxparity.store.dumps.forced_tokens import LOOKUPS, lookup_passes, steered_passes
from maxparity.store.dumps.sampling import projected
from maxparity.store.dumps.tensors import Array

ACCUMULATED = 2  # times the local limit, as no value of a lookup is replaced by the candidate's
FAINT = 0.01  # of the median row's length. An untrained row below it may round to nothing


@dataclass
class Exercised:
    hypotheses: list[Hypothesis] = field(default_factory=list)
    tables: set[str] = field(default_factory=set)  # right in every row that an input can pick
    experts: dict[str, set[int]] = field(default_factory=dict)  # that were right, by mixture


def judge_exercises(
    evaluations: Evaluations, comparison: Comparison, local: list[Local], tables: Tables
) -> Exercised:
    """A site that the probes show to be at fault is left to its diagnosis."""
    found, first = Exercised(), evaluations.first
    if passes := lookup_passes(tables):
        by_tap = {row.tap: row for row in local}
        _judge_lookups(first.replay.runner, first.sides, by_tap, passes, found)
    if tables.experts and not comparison.inputs_at_fault:
        _judge_steered(evaluations, comparison, tables, found)
    return found


def _judge_lookups(
    runner: ReferenceModel,
    sides: Sides,
    local: Mapping[str, Local],
    passes: list[list[int]],
    found: Exercised,
) -> None:
    dump, points = sides.candidate.dump, {point.tap: point for point in sides.alignment.points}
    if not dump.taps(LOOKUPS):
        return
    expected, widths = _looked_up(runner, passes, set(points))
    judged: set[str] = set()
    for tap, (rows, lengths) in expected.items():
        if tap not in local or local[tap].state == "equivalent":
            continue
        if local[tap].state != "ok":
            return
        if not dump.has(LOOKUPS, source := points[tap].source):
            continue
        gaps = np.linalg.norm(dump.read(LOOKUPS, source) - rows, axis=1)
        limit = ACCUMULATED * local[tap].widest * np.maximum(lengths, FAINT * np.median(lengths))
        if (bad := ~(gaps <= limit)).any():
            found.hypotheses.append(_of_lookups(local[tap], bad.reshape(len(passes), -1), passes))
            return
        judged.add(tap)
    if expected and list(expected)[-1] in judged:
        # A table with no tap shows in the first block's input, if it is added to the tokens' rows.
        embedding = runner.model.get_input_embeddings()
        added = {embedding.weight.shape[1], list(widths.values())[-1]}
        found.tables = {
            site
            for site, table in runner.structure.modules.items()
            if isinstance(table, nn.Embedding)
            if any(overlap(site, module_of(tap)) for tap in widths)
            if output_of(site) in judged or table.weight.shape[1] in added
        }


def _looked_up(
    runner: ReferenceModel, passes: list[list[int]], taps: set[str]
) -> tuple[dict[str, tuple[Array, Array]], dict[str, int]]:
    """Return the projections and lengths of those taps' rows, and the width of every tap seen."""
    parts: dict[str, list[tuple[Array, Array]]] = defaultdict(list)
    widths: dict[str, int] = {}

    def keep(tap: str, rows: Tensor) -> None:
        widths[tap] = rows.shape[1]
        if tap in taps:
            values = to_numpy(rows)
            parts[tap].append((projected(values), np.sqrt(np.vecdot(values, values))))

    model, structure = runner.model, runner.structure
    inside = {module for block in structure.at("block").values() for module in block.modules()}
    before = set(model.modules()) - inside - {model.get_output_embeddings()}
    with cast(before, "float32", runner.device):
        for ids in passes:
            run_until_blocks(model, structure, ids, runner.device, keep)
    whole = {
        tap: (np.concatenate([rows for rows, _ in own]), np.concatenate([n for _, n in own]))
        for tap, own in parts.items()
    }
    return whole, widths


def _of_lookups(point: Local, bad: Array, passes: list[list[int]]) -> Hypothesis:
    """`bad` is [passes, positions]. A wrong position fails in every pass, whatever its token."""
    positions = np.flatnonzero(bad.all(axis=0)).tolist()
    ids = np.unique(np.array(passes)[bad]).tolist()
    kind, count = WeightFault.WRONG_AT_IDS, len(ids)
    if len(passes) == 1:
        kind = WeightFault.WRONG_AT_IDS_OR_POSITIONS
    elif bad.sum() == len(positions) * len(passes):
        kind, count = WeightFault.WRONG_AT_POSITIONS, len(positions)
    what = kind.of(
        tap=point.tap, count=count, ids=ids[:MOST_INDICES], positions=positions[:MOST_INDICES]
    )
    claim = Reported(cause="unknown", what=what, is_symptom=True)
    return Hypothesis(sites=[point.site], claim=claim)


def _judge_steered(
    evaluations: Evaluations, comparison: Comparison, tables: Tables, found: Exercised
) -> None:
    probes, steered = [probe for probe, _ in steered_passes(tables)], copy.copy(evaluations)

    def on_those(own: Evaluation) -> Evaluation:
        return replace(own, replay=replace(own.replay, probes=probes))

    steered.first = on_those(steered.first)
    steered.declared = on_those(steered.declared) if steered.declared else None
    # The reference follows the candidate's choice of experts, and cannot where that has no tap.
    spared = [*comparison.unrouted, *(fault.site for fault in comparison.faults if not fault.glue)]
    known = {fault.tap for fault in comparison.faults}
    judged = [j for j in steered.judge() if j.local.role != "ids" and j.tokens]
    groups: dict[str, list[tuple[Local, list[int]]]] = defaultdict(list)
    is_carried = False  # rows that were not kept carry a faint fault to the end of its block
    for point in judged:
        local, suspects = point.local, list[int]()
        is_spared = is_carried or local.tap in known
        is_carried |= local.tap in known and local.state == "ok"
        is_carried &= not is_block(module_of(local.tap))
        if is_spared or any(overlap(local.site, site) for site in spared):
            continue
        own = steered.declared if local.is_declared and steered.declared else steered.first
        if site := _mixture_before(local.tap, own.sides):
            taken, failed = _tokens_by_expert(point, site, own.sides)
            if local.state == "ok" and not local.too_noisy:
                found.experts[site] = set(np.flatnonzero(taken).tolist())
            shares = failed / np.maximum(taken, 1)
            suspects = np.flatnonzero(shares == shares.max()).tolist()
        if local.state in FAULTY:
            groups[family(local.site)].append((local, suspects))
    found.hypotheses += map(_of_steered, groups.values())


def _mixture_before(tap: str, sides: Sides) -> str | None:
    """Name the mixture whose output first shows at that point."""
    point = next(point for point in sides.alignment.points if point.tap == tap)
    sites = (s for s in sides.alignment.routing if tap == output_of(s) or s in point.untapped)
    return next(sites, None)


def _tokens_by_expert(point: Judged, site: str, sides: Sides) -> tuple[Array, Array]:
    """Count, for each expert, the judged tokens that took it, and those of them that fail."""
    tokens, experts = point.tokens, sides.reference.sites[site].experts
    taken, failed = np.zeros(experts, int), np.zeros(experts, int)
    for probe in np.unique(tokens["probe"]).tolist():
        own = tokens["probe"] == probe
        chosen = sides.candidate.dump.read(probe, sides.alignment.routing[site])
        takes = (chosen[tokens["position"][own], :, None] == np.arange(experts)).any(axis=1)
        taken += takes.sum(axis=0)
        failed += takes[(tokens["error"] > tokens["limit"])[own]].sum(axis=0)
    return taken, failed


def _of_steered(faults: list[tuple[Local, list[int]]]) -> Hypothesis:
    first, suspects = faults[0]
    what = WeightFault.WRONG_WHEN_STEERED.of(
        tap=first.tap,
        error=first.error,
        limit=first.limit,
        bad=first.bad_tokens,
        tokens=first.tokens,
    )
    if suspects:
        what = WeightFault.WRONG_IN_EXPERTS.of(steered=what, experts=suspects)
    cause = "non_finite" if first.state == "non_finite" else "unknown"
    claim = Reported(cause=cause, what=what, is_symptom=True)
    return Hypothesis(sites=list(dict.fromkeys(local.site for local, _ in faults)), claim=claim)
