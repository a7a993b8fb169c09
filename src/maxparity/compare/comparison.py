"""The whole comparison of two dumps, written as tables."""

from pathlib import Path

import numpy as np

from maxparity.compare.accumulated import Pairs, accumulate, summarise_logits
from maxparity.compare.floor import LOCAL_RULES
from maxparity.compare.local import Replayer, judge_replay
from maxparity.compare.metrics import relative_error
from maxparity.compare.sides import Sides
from maxparity.records.results import Comparison, Local
from maxparity.records.sites import Point
from maxparity.store import layout
from maxparity.store.tables import write_columns, write_records
from maxparity.store.tensors import LOGITS


def compare_sides(sides: Sides, replay: Replayer, folder: Path) -> Comparison:
    alignment = sides.alignment
    judged = judge_replay(alignment.points, replay, LOCAL_RULES[sides.arithmetic])
    local = [j.local for j in judged]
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

    faults = [row for row in local if row.state in ("fault", "non_finite")]
    same_ids = None
    if alignment.token_ids:
        same_ids = all(
            np.array_equal(a, e) for _, a, e in sides.pairs(alignment.token_ids).values()
        )
    reference = sides.reference.tensors
    return Comparison(
        faults=faults,
        hidden_sites=[s for s in _sites(local, "hidden") if s not in {f.site for f in faults}],
        equivalent_sites=_sites(local, "equivalent"),
        sublayers=alignment.sublayers,
        unmatched=alignment.unmatched,
        covered=alignment.covered,
        same_token_ids=same_ids,
        unrepeatable_taps=unrepeatable,
        logits=logits,
        logits_within_noise=logits_within_noise,
        longest_position=max(reference.slot(probe, LOGITS).rows for probe in reference.probes) - 1,
    )


def _repeats(sides: Sides, point: Point, pairs: Pairs) -> bool:
    """Say whether the first probe, run again, gave the same within noise."""
    probe, (start, first, _) = next(iter(pairs.items()))
    again = sides.candidate.read(layout.REPEAT, point)
    if again is None or np.array_equal(again, first, equal_nan=True):
        return True
    error = relative_error(again, first)
    limiter = sides.reference.limiter(point.tap, {probe: (start, again, first)})
    return bool((error <= limiter(error)).all())


def _sites(local: list[Local], state: str) -> list[str]:
    return list(dict.fromkeys(row.site for row in local if row.state == state))
