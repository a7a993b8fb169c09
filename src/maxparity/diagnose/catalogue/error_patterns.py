"""What the shape of an error suggests, for faults that no cause explains."""

from itertools import pairwise

import numpy as np

from maxparity.diagnose.catalogue.module_replay import ModuleReplay
from maxparity.store.dumps.tensors import Array

SPIKE = 20  # times a row's typical value


def clues(replay: ModuleReplay) -> tuple[list[str], str | None]:
    """Return the evidence, and what it says to check next."""
    outcome = replay.judge([])
    position = np.concatenate([s.start + np.arange(len(s.target)) for s in replay.samples])
    actual = np.concatenate([sample.target for sample in replay.samples]).astype(np.float64)
    expected = np.concatenate([replay.run([], sample) for sample in replay.samples])
    lines, advice = [_by_position(outcome.error, position)], None
    onset = int(position[outcome.failing].min()) if outcome.failing.any() else 0
    if hasattr(replay.subject.module, "is_causal") and position.min() == 0:
        if onset == 0:
            lines.append("Token 0 is wrong, and there Q, K and RoPE play no part.")
            advice = "the value and output projections, the mask, and any sinks"
        else:
            lines.append(
                "Token 0 is right, so V and the output projection are; "
                f"position {onset} fails first."
            )
            advice = "what shapes the scores: Q, K, RoPE, biases and the mask"
    elif onset > max(8, position.min()):
        lines.append(f"Nothing fails before position {onset}.")
        advice = f"what changes at position {onset}"
    return [*lines, *_by_dimension(actual, expected), *_spike(actual, expected)], advice


def _by_position(error: Array, position: Array) -> str:
    edges = [0, 1, 4, 16, 64, 128, 256, int(position.max()) + 1]
    parts = []
    for low, high in pairwise(edges):
        inside = (position >= low) & (position < high)
        if inside.any():
            last = int(position[inside].max())
            parts.append(
                f"{low if low == last else f'{low}-{last}'}: {np.median(error[inside]):.1e}"
            )
    return f"Median error by position, {'; '.join(parts)}."


def _by_dimension(actual: Array, expected: Array) -> list[str]:
    sizes = np.linalg.norm(expected, axis=1, keepdims=True)
    shares = np.square((actual - expected) / np.where(sizes > 0, sizes, 1)).sum(axis=0)
    if not shares.any():
        return []
    worst = np.argsort(-shares)[:3]
    ratio = np.median(np.linalg.norm(actual, axis=1) / np.where(sizes > 0, sizes, 1)[:, 0])
    held = shares[worst].sum() / shares.sum()
    where = f"Dimensions {', '.join(map(str, worst))} of {len(shares)} hold {held:.0%} of the"
    if held < 0.01:
        where = "No three dimensions hold even 1% of the"
    return [
        f"{where} squared error. "
        f"The candidate's output is typically {ratio:.4g} times the reference's in size."
    ]


def _spike(actual: Array, expected: Array) -> list[str]:
    """Find a value that towers over its row on one side and is ordinary on the other."""
    typical = np.median(np.abs(expected), axis=1, keepdims=True) + 1e-30
    row, column = np.unravel_index(np.argmax(np.abs(actual - expected) / typical), actual.shape)
    candidate, reference = actual[row, column], expected[row, column]
    high, low = max(abs(candidate), abs(reference)), min(abs(candidate), abs(reference))
    if high < SPIKE * max(typical[row, 0], low / 4):
        return []
    side = "candidate" if abs(candidate) > abs(reference) else "reference"
    return [
        f"Dimension {column} spikes in the {side} alone: the candidate has {candidate:.4g}, "
        f"the reference {reference:.4g}."
    ]


def by_head(actual: Array, expected: Array, head_dim: int) -> str:
    """Describe the error of each head, from the input of the output projection."""
    gaps, sizes = (
        np.square(x.reshape(len(x), -1, head_dim)).sum(axis=(0, 2))
        for x in (actual - expected, expected)
    )
    errors = np.sqrt(gaps / np.where(sizes > 0, sizes, 1))
    return f"Error by head, before the output projection: {', '.join(f'{e:.0e}' for e in errors)}."
