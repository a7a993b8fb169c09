"""Where greedy text first differs.

A probe holds the reference's continuation, so both dumps already cover the prefix up to that token.
"""

from collections.abc import Callable

import numpy as np

from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.metrics import TOP_K
from maxparity.records.diagnosis import Divergence, LogitPair
from maxparity.records.probes import Probe
from maxparity.store.dumps.tensors import Array


def divergences(sides: Sides, probes: list[Probe], piece: Callable[[int], str]) -> list[Divergence]:
    """Describe each probe at its first different token or, if it has none, at its first."""
    if not sides.alignment.has_logits:
        return []
    pairs, found = sides.pairs(sides.alignment.points[-1]), []
    for probe in probes:
        start, actual, expected = pairs[probe.name]
        if start >= len(probe.prompt_ids):
            continue  # the port gives the last token's logits only
        steps = slice(len(probe.prompt_ids) - 1 - start, -1)
        actual, expected = actual[steps], expected[steps]
        differing = np.flatnonzero(actual.argmax(axis=1) != expected.argmax(axis=1))
        step = int(differing[0]) if len(differing) else 0
        candidate, reference = actual[step], expected[step]
        if not np.isfinite(candidate).all():
            continue
        first = len(probe.prompt_ids)
        found.append(
            Divergence(
                probe=probe.name,
                step=step if len(differing) else None,
                context="".join(probe.pieces[max(first + step - 12, 0) : first + step]),
                candidate_token=piece(int(candidate.argmax())),
                reference_token=piece(int(reference.argmax())),
                top=_highest(reference, candidate, reference, piece),
                candidate_top=_highest(candidate, candidate, reference, piece),
                most_different=_highest(np.abs(candidate - reference), candidate, reference, piece),
            )
        )
    return found


def _highest(
    by: Array, candidate: Array, reference: Array, piece: Callable[[int], str]
) -> list[LogitPair]:
    best = np.argpartition(-by, min(TOP_K, len(by)) - 1)[:TOP_K]
    tokens = best[np.argsort(-by[best])].tolist()
    return [
        LogitPair(token=piece(t), candidate=candidate[t], reference=reference[t]) for t in tokens
    ]
